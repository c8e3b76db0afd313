"""Tokenizers of every family: real ones from the hub, and small trained stand-ins for the gated.

A stand-in has its family's normalizer, pre-tokenizer, model options and added tokens.
"""
import json
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pydoc_data.topics import topics
from unittest.mock import patch

import pyarrow.compute as pc
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tiktoken import Encoding
from tiktoken_ext import openai_public
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters
from tokenizers.trainers import BpeTrainer
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from fastdata import HFTokenizer
from fastdata.tokenizers import engines, proving

SCRIPTS = [
    "It's 3:45pm, and we've paid $1,234.50 for THEY'LL—“quoted” naïve café… etc.",
    'Größere Straßen führen über die Brücke. Où êtes-vous allés cet été ? ¿Cuántos años?',
    'Zażółć gęślą jaźń. İstanbul’da ılık bir gün. Tiếng Việt có rất nhiều dấu.',
    'Съешь ещё этих мягких булок. Η ΟΔΟΣ είναι στενή, και ο δρόμος μακρύς.',
    '今天天气很好，我们去公园散步吧！内核（版本６）支持：“多线程”。',
    '東京タワーは高いですね。ｶﾞｲﾄﾞを読んでください。 오늘은 날씨가 좋습니다.',
    'مَرْحَبًا بكم في المدينة، عام ٢٠٢٤. שָׁלוֹם לכולם. می‌خواهم بروم',
    'आज मौसम बहुत अच्छा है। ज़िंदगी क़ीमती है। আমি বাংলায় কথা বলি। நான் தமிழ் பேசுகிறேன்.',
    'วันนี้อากาศดีมาก น้ำใส 👩‍👩‍👧 ❤️ 🙂🙂 ½ x² ™ → ∑',
    'def f(x):\n\tif x:\r\n        return {"a": [1, 22, 333]}  # ``done``\n\n\n//path/to\n',
]
ENGLISH = ''.join(topics.values())

HUB = {
    'gpt2': 'openai-community/gpt2',
    'roberta': 'FacebookAI/roberta-base',
    'modernbert': 'answerdotai/ModernBERT-base',
    'smollm2': 'HuggingFaceTB/SmolLM2-135M-Instruct',
    'bert': 'google-bert/bert-base-uncased',
    'bert-cased': 'google-bert/bert-base-cased',
    't5': 'google-t5/t5-small',
    'xlm-roberta': 'FacebookAI/xlm-roberta-base',
    'albert': 'albert/albert-base-v2',
}

UNIGRAM = 't5', 'xlm-roberta', 'albert'  # A copy through JSON would change the last bits of scores

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r'\s*[\r\n]+|\s+(?!\S)|\s+'
LLAMA3 = CONTRACTIONS + r'|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|' + SPACES
QWEN = LLAMA3.replace('{1,3}', '')
UPPER = r'[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]'
LOWER = r'[\p{Ll}\p{Lm}\p{Lo}\p{M}]'
O200K = (rf'[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTIONS}?|'
         rf'[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTIONS}?|'
         r'\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|' + SPACES)


TEKKEN = O200K.replace(f'{CONTRACTIONS}?', '').replace('{1,3}', '')
QWEN3_5 = (CONTRACTIONS + r'|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|'
           + SPACES)
DEEPSEEK = [r'\p{N}{1,3}', '[一-龥\u3040-ゟ゠-ヿ]+',
            '[!"#$%&\'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|'
            '[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|'
            '\\s*[\r\n]+|\\s+(?!\\S)|\\s+']


def training_texts(text):
    return [*text.split('\n\n'), *SCRIPTS * 30, *['a.\n\nb \n  c\n\n\nd.\n/e'] * 30]


def starting_with(tokenizer, bos):
    tokenizer.post_processor = processors.TemplateProcessing(
        f'{bos} $A', f'{bos} $A {bos}:1 $B:1', [(bos, tokenizer.token_to_id(bos))])
    return tokenizer


def byte_level(text, size, first_steps, specials, use_regex=False, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    last_step = splitters.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = splitters.Sequence([*first_steps, last_step])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = splitters.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(training_texts(text), trainer)
    tokenizer.add_special_tokens(specials)
    return tokenizer


def split_by(*patterns):
    return [splitters.Split(Regex(pattern), 'isolated') for pattern in patterns]


def llama3(text, size):
    specials = ['<|begin_of_text|>', '<|end_of_text|>', '<|eot_id|>']
    tokenizer = byte_level(text, size, split_by(LLAMA3), specials, ignore_merges=True)
    return starting_with(tokenizer, '<|begin_of_text|>')


def qwen(text, size, pattern=QWEN):
    specials = ['<|endoftext|>', '<|im_start|>', '<|im_end|>']
    tokenizer = byte_level(text, size, split_by(pattern), specials)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken('<tool_call>', normalized=False)])
    return tokenizer


def qwen3_5(text, size):
    return qwen(text, size, QWEN3_5)


def deepseek(text, size):
    return byte_level(text, size, split_by(*DEEPSEEK), ['<｜end▁of▁sentence｜>'])


def tekken(text, size):
    return byte_level(text, size, split_by(TEKKEN), ['<s>', '</s>'], ignore_merges=True)


def prefix_space(text, size):
    "As RoBERTa is loaded for tagging"
    tokenizer = byte_level(text, size, [], ['<s>', '</s>'], use_regex=True)
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=True)
    return tokenizer


def gpt_oss(text, size):
    return byte_level(text, size, split_by(O200K), ['<|endoftext|>'], ignore_merges=True)


def starcoder(text, size):
    digits = splitters.Digits(individual_digits=True)
    return byte_level(text, size, [digits], ['<|endoftext|>'], use_regex=True)


def byte_fallback(text, size, specials):
    "BPE as SentencePiece trains it: words, single digits, runs of spaces, and bytes for the rest"
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(' ', '▁')
    learner.pre_tokenizer, = split_by(r'▁?\p{L}+|\d|▁+(?=▁)|▁?[^▁\s\d\p{L}]+|[▁\s]')
    trainer = BpeTrainer(vocab_size=size, limit_alphabet=size // 12, show_progress=False)
    learner.train_from_iterator([o.replace('\n', ' ') for o in training_texts(text)], trainer)
    learned = json.loads(learner.to_str())['model']
    tokens = [*specials, *(f'<0x{byte:02X}>' for byte in range(256)), *learned['vocab']]
    tokenizer = Tokenizer(models.BPE(
        {token: i for i, token in enumerate(tokens)}, list(map(tuple, learned['merges'])),
        unk_token='<unk>', fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace('▁', ' '),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(' ', 1),
        ]
    )
    return tokenizer


def llama2(text, size):
    tokenizer = byte_fallback(text, size, ['<unk>', '<s>', '</s>'])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend('▁'), normalizers.Replace(' ', '▁')]
    )
    return starting_with(tokenizer, '<s>')


def mistral(text, size):
    tokenizer = byte_fallback(text, size, ['<unk>', '<s>', '</s>', '[INST]', '[/INST]'])
    tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme='first', split=False)
    return starting_with(tokenizer, '<s>')


def gemma(text, size):
    tokenizer = byte_fallback(text, size, ['<pad>', '<eos>', '<bos>', '<unk>', '<end_of_turn>'])
    tokenizer.normalizer = normalizers.Replace(' ', '▁')
    tokenizer.pre_tokenizer = splitters.Split(' ', 'merged_with_previous')
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace('▁', ' '), decoders.ByteFallback(), decoders.Fuse()]
    )
    runs = ['\n', '\n\n', '\n\n\n', '▁▁', '▁▁▁', '<table>', '</b>']
    tokenizer.add_tokens([AddedToken(o, normalized=False) for o in runs])
    return starting_with(tokenizer, '<bos>')


STAND_INS = {o.__name__: o for o in (llama3, qwen, qwen3_5, deepseek, tekken, gpt_oss, starcoder,
                                     prefix_space, llama2, mistral, gemma)}
FAMILIES = [*HUB, *STAND_INS]


@cache
def definition(family):
    "The `tokenizer.json` of a family"
    if family in STAND_INS: return STAND_INS[family](ENGLISH, 4000).to_str()
    return AutoTokenizer.from_pretrained(HUB[family]).backend_tokenizer.to_str()


def reference(family):
    "A new `tokenizers.Tokenizer` of a family"
    if family in UNIGRAM: return AutoTokenizer.from_pretrained(HUB[family]).backend_tokenizer
    return Tokenizer.from_str(definition(family))


def sentencepiece_model(text=ENGLISH, size=1500, **options):
    "The bytes of a newly trained `.model` file"
    model = BytesIO()
    lines = (line for part in training_texts(text) for line in part.split('\n'))
    SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, vocab_size=size,
                               minloglevel=2, num_threads=1, hard_vocab_limit=False, **options)
    return model.getvalue()


LIKE_LLAMA = dict(
    model_type='bpe',
    byte_fallback=True,
    normalization_rule_name='identity',
    remove_extra_whitespaces=False,
    split_digits=True,
    allow_whitespace_only_pieces=True,
)


def tiktoken_encoding(name, family):
    "OpenAI's encoding `name`, with the ranks of a family in place of those that it would download"
    config = json.loads(definition(family))
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    ranks = {bytes(map(byte_of.get, token)): i for token, i in config['model']['vocab'].items()
             if token != '<|endoftext|>'}
    with patch.object(openai_public, 'load_tiktoken_bpe'):
        pattern = openai_public.ENCODING_CONSTRUCTORS[name]()['pat_str']
    return Encoding(name, pat_str=pattern, mergeable_ranks=ranks,
                    special_tokens={'<|endoftext|>': len(ranks) + 5})


OTHER_LIBRARIES = {
    'r50k': lambda: tiktoken_encoding('r50k_base', 'gpt2'),
    'cl100k': lambda: tiktoken_encoding('cl100k_base', 'llama3'),
    'o200k': lambda: tiktoken_encoding('o200k_base', 'gpt_oss'),
    'llama.model': lambda: SentencePieceProcessor(
        model_proto=sentencepiece_model(user_defined_symbols=['<tool>'], **LIKE_LLAMA)),
}


@cache
def pair(family):
    "Our tokenizer of a family, and a function that gives its own library's ids for a list of texts"
    theirs = OTHER_LIBRARIES[family]() if family in OTHER_LIBRARIES else reference(family)

    def true_ids(texts):
        if isinstance(theirs, Encoding):
            return [theirs.encode(o, allowed_special='all') for o in texts]
        if isinstance(theirs, SentencePieceProcessor): return theirs.encode(texts)
        return [o.ids for o in theirs.encode_batch_fast(texts, add_special_tokens=False)]

    return HFTokenizer(theirs), true_ids


@contextmanager
def break_engine(word='fault'):
    "Within this, gigatoken reads `word` as another one. Worker processes that are forked do too."
    sound = engines.Gigatoken.encode

    def faulty(self, texts): return sound(self, pc.replace_substring(texts, word, 'other'))

    proving.checked_engine_of.cache_clear()
    try:
        with patch.object(engines.Gigatoken, 'encode', faulty): yield
    finally: proving.checked_engine_of.cache_clear()
