"""`silo import`."""

from typing import Annotated

from typer import Argument, Option

from silo.cli.options import IdColumn, Json, VectorColumn
from silo.cli.output import counted, print_json, progress, quiet_models, say
from silo.cli.target import Target, on_collection

_FILES = (
    "Local or s3:// files, or folders of them. Vectors: Parquet, .npy, .npz, safetensors or JSON "
    "Lines. Text: JSON Lines, CSV, TSV or Parquet."
)


@on_collection
def load(
    target: Target,
    files: Annotated[list[str], Argument(metavar="FILE", help=_FILES)],
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Encode text with this sentence-transformers model."),
    ] = None,
    id_column: IdColumn = None,
    vector_column: VectorColumn = None,
    text_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A column to encode; repeat for more. Default: title, text."),
    ] = None,
    skip_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column to leave out; repeat for more.")
    ] = None,
    string_ids: Annotated[
        bool, Option("--string-ids", help="Read the files' integer ids as strings.")
    ] = False,
    first_id: Annotated[
        int | None, Option(metavar="N", help="Number the rows that have no ids from here.")
    ] = None,
    no_rescore: Annotated[
        bool, Option("--no-rescore", help="A new collection stores sign bits alone.")
    ] = False,
    shard_vectors: Annotated[
        int | None, Option(metavar="N", help="The most vectors in a new collection's shards.")
    ] = None,
    files_endpoint_url: Annotated[
        str | None, Option(metavar="URL", help="The files' S3 server, if it is another.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Load files of vectors or of text, in one commit."""
    quiet_models()
    with target.connect() as database, progress("Starting") as show:
        report = database.import_files(
            target.name,
            files,
            model=model,
            rescore=False if no_rescore else None,
            shard_vectors=shard_vectors,
            id_column=id_column,
            vector_column=vector_column,
            text_column=text_column or None,
            skip_column=skip_column,
            first_id=first_id,
            string_ids=string_ids,
            endpoint_url=files_endpoint_url,
            progress=lambda stage, done, total: show(done, total, stage.capitalize()),
        )
        attributes = database.open(target.name).info()["attributes"]
    if as_json:
        print_json(report)
        return
    reused = f" An earlier run had written {counted(report.reused_shards, 'shard')}."
    say(
        f"Imported {counted(report.documents, 'document')} ({counted(report.tokens, 'vector')}) "
        f"from {counted(report.files, 'file')} into {target.name}."
        + reused
        * bool(report.reused_shards)
    )
    if attributes:
        say(f"Attributes: {', '.join(f'{name} ({kind})' for name, kind in attributes.items())}.")
