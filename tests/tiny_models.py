"""Configs of real architectures, small enough to build in milliseconds. Text models take 128 tokens."""

from pathlib import Path

import torch
import transformers

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
}
_VOCABULARY = 200


def bert():
    return transformers.BertConfig(
        architectures=["BertForMaskedLM"], vocab_size=_VOCABULARY, max_position_embeddings=128, **_ENCODER
    )


def roberta():
    return transformers.RobertaConfig(
        architectures=["RobertaForMaskedLM"], vocab_size=_VOCABULARY, max_position_embeddings=130, **_ENCODER
    )


def gpt2():
    return transformers.GPT2Config(
        architectures=["GPT2LMHeadModel"],
        vocab_size=_VOCABULARY,
        n_positions=128,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=_VOCABULARY - 1,
        eos_token_id=_VOCABULARY - 1,
    )


def llama():
    return transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=_VOCABULARY,
        max_position_embeddings=128,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        **_ENCODER,
    )


def t5():
    return transformers.T5Config(
        architectures=["T5ForConditionalGeneration"],
        vocab_size=_VOCABULARY,
        d_model=32,
        d_kv=16,
        d_ff=64,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
    )


def bart():
    return transformers.BartConfig(
        architectures=["BartForConditionalGeneration"],
        vocab_size=_VOCABULARY,
        max_position_embeddings=128,
        **_SEQ2SEQ,
    )


def vit():
    return transformers.ViTConfig(architectures=["ViTForImageClassification"], image_size=32, patch_size=8, **_ENCODER)


def resnet():
    return transformers.ResNetConfig(
        architectures=["ResNetForImageClassification"], embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]
    )


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1], out_features=["stage4"]
    )
    return transformers.DetrConfig(
        architectures=["DetrForObjectDetection"], backbone_config=backbone, num_queries=5, **_SEQ2SEQ
    )


def segformer():
    return transformers.SegformerConfig(
        architectures=["SegformerForSemanticSegmentation"],
        image_size=64,
        depths=[1, 1, 1, 1],
        hidden_sizes=[8, 8, 16, 16],
        num_attention_heads=[1, 1, 2, 2],
        decoder_hidden_size=16,
    )


def whisper():
    return transformers.WhisperConfig(
        architectures=["WhisperForConditionalGeneration"],
        vocab_size=_VOCABULARY,
        num_mel_bins=16,
        max_source_positions=50,
        max_target_positions=32,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        **_SEQ2SEQ,
    )


def wav2vec2():
    return transformers.Wav2Vec2Config(
        architectures=["Wav2Vec2ForCTC"],
        conv_dim=[8, 8, 8],
        conv_kernel=[10, 8, 8],
        conv_stride=[5, 8, 8],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        **_ENCODER,
    )


TINY = {
    make.__name__: make
    for make in (bert, roberta, gpt2, llama, t5, bart, vit, resnet, detr, segformer, whisper, wav2vec2)
}


def save(name, folder, weights=False):
    """Write a tiny model into this folder, and give the folder's path."""
    config = TINY[name]()
    Path(folder).mkdir(parents=True, exist_ok=True)
    if weights:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            getattr(transformers, config.architectures[0])(config).save_pretrained(folder)
    else:
        config.save_pretrained(folder)
    return str(folder)


def save_llava(folder):
    """Its config and processor. An image becomes four tokens."""
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "<image>": 1}, unk_token="<unk>"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, extra_special_tokens={"image_token": "<image>"}
    )
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    shape = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    transformers.LlavaProcessor(images, tokenizer, **shape).save_pretrained(folder)
    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(image_size=16, patch_size=8, **small)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=transformers.LlamaConfig(vocab_size=50, **small), image_token_index=1
    )
    config.architectures = ["LlavaForConditionalGeneration"]
    config.save_pretrained(folder)
