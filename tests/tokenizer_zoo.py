"""Tokenizers of every family: real ones from the hub, and small trained stand-ins for the gated.

A stand-in has its family's normalizer, pre-tokenizer, model options and added tokens.
"""
import json
from functools import cache
from pydoc_data.topics import topics

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters
from tokenizers.trainers import BpeTrainer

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

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r'\s*[\r\n]+|\s+(?!\S)|\s+'
LLAMA3 = CONTRACTIONS + r'|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|' + SPACES
QWEN = LLAMA3.replace('{1,3}', '')
UPPER = r'[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]'
LOWER = r'[\p{Ll}\p{Lm}\p{Lo}\p{M}]'
O200K = (rf'[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTIONS}?|'
         rf'[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTIONS}?|'
         r'\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|' + SPACES)


def training_texts(text):
    return [*text.split('\n\n'), *SCRIPTS * 30, *['a.\n\nb \n  c\n\n\nd.\n/e'] * 30]


def starting_with(tokenizer, bos):
    tokenizer.post_processor = processors.TemplateProcessing(
        f'{bos} $A', f'{bos} $A {bos}:1 $B:1', [(bos, tokenizer.token_to_id(bos))])
    return tokenizer


def byte_level(text, size, first_step, specials, use_regex=False, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    last_step = splitters.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = splitters.Sequence([first_step, last_step])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = splitters.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(training_texts(text), trainer)
    tokenizer.add_special_tokens(specials)
    return tokenizer


def split_by(pattern):
    return splitters.Split(Regex(pattern), 'isolated')


def llama3(text, size):
    specials = ['<|begin_of_text|>', '<|end_of_text|>', '<|eot_id|>']
    tokenizer = byte_level(text, size, split_by(LLAMA3), specials, ignore_merges=True)
    return starting_with(tokenizer, '<|begin_of_text|>')


def qwen(text, size):
    tokenizer = byte_level(text, size, split_by(QWEN), ['<|endoftext|>', '<|im_start|>', '<|im_end|>'])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken('<tool_call>', normalized=False)])
    return tokenizer


def gpt_oss(text, size):
    return byte_level(text, size, split_by(O200K), ['<|endoftext|>'], ignore_merges=True)


def starcoder(text, size):
    digits = splitters.Digits(individual_digits=True)
    return byte_level(text, size, digits, ['<|endoftext|>'], use_regex=True)


def byte_fallback(text, size, specials):
    "BPE as SentencePiece trains it: within words, single digits, runs of spaces, bytes for the rest"
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(' ', '▁')
    learner.pre_tokenizer = split_by(r'▁?\p{L}+|\d|▁+(?=▁)|▁?[^▁\s\d\p{L}]+')
    trainer = BpeTrainer(vocab_size=size, limit_alphabet=size // 12, show_progress=False)
    learner.train_from_iterator([o.replace('\n', ' ') for o in training_texts(text)], trainer)
    learned = json.loads(learner.to_str())['model']
    tokens = [*specials, *(f'<0x{byte:02X}>' for byte in range(256)), *learned['vocab']]
    tokenizer = Tokenizer(models.BPE(
        {token: i for i, token in enumerate(tokens)}, list(map(tuple, learned['merges'])),
        unk_token='<unk>', fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    tokenizer.decoder = decoders.Sequence([
        decoders.Replace('▁', ' '), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(' ', 1)])
    return tokenizer


def llama2(text, size):
    tokenizer = byte_fallback(text, size, ['<unk>', '<s>', '</s>'])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend('▁'), normalizers.Replace(' ', '▁')])
    return starting_with(tokenizer, '<s>')


def mistral(text, size):
    tokenizer = byte_fallback(text, size, ['<unk>', '<s>', '</s>', '[INST]', '[/INST]'])
    tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme='first', split=False)
    return starting_with(tokenizer, '<s>')


def gemma(text, size):
    tokenizer = byte_fallback(text, size, ['<pad>', '<eos>', '<bos>', '<unk>', '<end_of_turn>'])
    tokenizer.normalizer = normalizers.Replace(' ', '▁')
    tokenizer.pre_tokenizer = splitters.Split(' ', 'merged_with_previous')
    tokenizer.decoder = decoders.Sequence([decoders.Replace('▁', ' '), decoders.ByteFallback(), decoders.Fuse()])
    runs = ['\n', '\n\n', '\n\n\n', '▁▁', '▁▁▁', '<table>', '</b>']
    tokenizer.add_tokens([AddedToken(o, normalized=False) for o in runs])
    return starting_with(tokenizer, '<bos>')


STAND_INS = {o.__name__: o for o in (llama3, qwen, gpt_oss, starcoder, llama2, mistral, gemma)}
FAMILIES = [*HUB, *STAND_INS]


@cache
def definition(family):
    "The `tokenizer.json` of a family"
    if family in STAND_INS: return STAND_INS[family](ENGLISH, 4000).to_str()
    from transformers import AutoTokenizer
    return AutoTokenizer.from_pretrained(HUB[family]).backend_tokenizer.to_str()


def reference(family):
    "A new `tokenizers.Tokenizer` of a family"
    return Tokenizer.from_str(definition(family))
