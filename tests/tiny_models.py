"""Real sentence-transformers models, with random weights, that take a moment to build."""

import string

WORDS = [a + b for a in "bdfgklmnprst" for b in ("ab", "eg", "im", "ox", "un", "yl", "ar", "ed")]
QUERY_LENGTH, DOCUMENT_LENGTH = 12, 24


def build(folder):
    """The folders of a "multi" and a "single" vector model. Like words get like vectors."""
    import torch
    from sentence_transformers import MultiVectorEncoder, SentenceTransformer
    from sentence_transformers.base.modules import Dense, Normalize, Transformer
    from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask
    from sentence_transformers.sentence_transformer.modules import Pooling
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = [*string.ascii_lowercase, *string.digits]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ask", "doc", *WORDS, *letters]
    tokens += [*string.punctuation, *(f"##{letter}" for letter in letters)]
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 32}
    bert = BertModel(
        BertConfig(vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, **sizes)
    )
    bert.embeddings.position_embeddings.weight.data *= 0.1
    bert.embeddings.token_type_embeddings.weight.data *= 0
    bert.save_pretrained(base := str(folder / "bert"))
    BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}).save_pretrained(base)

    options = {"prompts": {"query": "ask ", "document": "doc "}, "device": "cpu"}
    expansion = {"strategy": "fixed", "length": QUERY_LENGTH}
    tokenwise = {"module_input_name": "token_embeddings"}
    modules = [
        Transformer(base, document_length=DOCUMENT_LENGTH, query_expansion=expansion),
        Dense(64, 48, bias=False, activation_function=torch.nn.Identity(), **tokenwise),
        MultiVectorMask(skiplist_words=list(string.punctuation)),
        Normalize(**tokenwise),
    ]
    MultiVectorEncoder(modules=modules, **options).save(
        multi := str(folder / "multi"), create_model_card=False
    )
    modules = [Transformer(base, max_seq_length=DOCUMENT_LENGTH), Pooling(64)]
    SentenceTransformer(modules=modules, **options).save(
        single := str(folder / "single"), create_model_card=False
    )
    return {"multi": multi, "single": single}
