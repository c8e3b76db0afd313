"""The calls behind the files in released/. They use only names that 0.1.0 had.

To write the files again, run this module with commit 1b0bf7a first on PYTHONPATH.
"""
import json
import os
import pickle
import random
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fastai.text.all import Callback, DataLoaders, F1Score, Learner, accuracy, set_seed
from transformers.modeling_outputs import CausalLMOutput

import fastdata as fd

FOLDER = Path(__file__).with_name('released')
WORDS = 'the a cat dog sat ran on under big red naïve mat tree sky , .'.split()
TEXT = 'the cat sat'


def sentences(n=24, seed=0):
    "Sentences that all differ"
    rng = random.Random(seed)
    drawn = (' '.join(rng.choices(WORDS, k=rng.randint(2, 6))) for _ in range(3 * n))
    return list(dict.fromkeys(drawn))[:n]


def tagged():
    words = [sentence.split() for sentence in sentences()]
    return words, [['SHORT' if len(word) < 3 else 'LONG' for word in row] for row in words]


def byte_tok():
    return fd.ByteTextTokenizer(extra_ids=12, specials=['<mask>', '<cls>', '<sep>'])


def subword_tok():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    specials = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]']
    pieces = [*specials, *(word for word in WORDS if word != 'under'), 'un', '##der']
    backend = Tokenizer(models.WordPiece({o: i for i, o in enumerate(pieces)}, unk_token='[UNK]'))
    backend.add_special_tokens(specials)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(('[SEP]', 3), ('[CLS]', 2))
    return fd.HFTokenizer(backend)


def texts(n=24, seed=0):
    return byte_tok().encode_batch(sentences(n, seed))


def documents(n=24):
    lines = sentences(n)
    joined = ['\n'.join(lines[i:i + 3]) for i in range(0, n, 3)]
    return fd.pre_tokenize(joined, byte_tok(), sentences='lines')


def prompts():
    columns = dict(prompt=sentences(), completion=sentences(seed=1))
    tok = fd.ByteTextTokenizer(add_eos=True)
    return fd.pre_tokenize(columns, tok, field=('prompt', 'completion'))


class Parity(fd.Task):
    "A user's own task"
    def __init__(self, values, shift=0):
        self.values = np.array(values)
        self.shift = shift
        super().__init__(len(values), 1, shift=shift)

    vocab_size = 32

    def build(self, rows, draws, width):
        x = self.values[rows, None]
        return x, (x + self.shift) % 2

    def from_raw(self, items, targets=None):
        return Parity(items, self.shift)


TOKENIZERS = {
    'bytes': lambda: fd.ByteTextTokenizer(add_bos=True, add_eos=True, specials=['<mask>']),
    'words': lambda: fd.VocabTokenizer(lower=True, add_eos=True).fit(sentences()),
    'chars': lambda: fd.VocabTokenizer(split='chars').fit(sentences()),
    'subwords': lambda: subword_tok().with_ends(True, True),
}
TASKS = {
    'twin': lambda: fd.TwinSequence(8, 24, mask=True),
    'fixed twin': lambda: fd.DeterministicTwinSequence(8, 24, seed=1),
    'lm': lambda: fd.LMDataset(documents(), 16),
    'scattered lm': lambda: fd.LMDataset(documents(48).split(0.5, seed=1)[0], 16),
    'streams': lambda: fd.LMDataset(documents(), 16, streams=4),
    'documents': lambda: fd.DocumentDataset(texts(), 16),
    'prompts': lambda: fd.DocumentDataset(prompts(), 64, prompts=True),
    'packed': lambda: fd.PackedDataset(texts(), 20),
    'masked': lambda: fd.MaskedLMDataset(documents(), 16),
    'masked texts': lambda: fd.MaskedLMDataset(texts(), 16, 'texts', seed=5, whole_word=True),
    'joint': lambda: fd.JointLMDataset(documents(), 16),
    'bert': lambda: fd.BertDataset(documents(), 24, pairs='next'),
    't5': lambda: fd.T5Dataset(documents(), 16),
    'megatron t5': lambda: fd.T5Dataset(documents(), 24, 'megatron'),
    'pairs': lambda: fd.PairDataset(texts(), texts(seed=1)),
    'tagging': lambda: fd.TaggingDataset(*tagged(), byte_tok(), seq_len=16),
    'labeled': lambda: fd.LabeledDataset(texts(), [i % 3 for i in range(24)]),
    'mixed': lambda: fd.MixedDataset([fd.PackedDataset(texts(n), 20) for n in (6, 24)], [1, 2]),
    'own': lambda: Parity(range(24), shift=1),
}
CPU = dict(bs=4, seed=0, device='cpu')
DLS = {
    'twin': lambda: fd.twin_dls(8, 24, **CPU),
    'lm': lambda: fd.lm_dls(sentences(), 16, **CPU),
    'streams': lambda: fd.lm_dls(sentences(), 4, tok=fd.VocabTokenizer(), layout='streams', **CPU),
    'texts': lambda: fd.lm_dls(sentences(), 40, layout='texts', max_tokens=100, **CPU),
    'packed': lambda: fd.lm_dls(sentences(), 32, pack=True, **CPU),
    'prompts': lambda: fd.lm_dls(dict(q=sentences(), a=sentences(seed=1)), 64, field=('q', 'a'), **CPU),
    'mlm': lambda: fd.mlm_dls(sentences(), 8, tok=subword_tok(), whole_word=True, **CPU),
    'joint': lambda: fd.mlm_dls(sentences(), 16, joint=True, layout='texts', **CPU),
    'bert': lambda: fd.bert_dls(sentences(), 24, **CPU),
    't5': lambda: fd.t5_dls(sentences(), 16, **CPU),
    'translation': lambda: fd.translation_dls(dict(src=sentences(), trg=sentences(seed=1)), **CPU),
    'tagging': lambda: fd.tagging_dls(tagged(), subword_tok(), seq_len=6, **CPU),
    'classification': lambda: fd.classification_dls(dict(text=sentences(), label=['a', 'b'] * 12), **CPU),
}
LOADERS = {
    **{name: lambda make=make: fd.BatchDL(make(), 4, shuffle=True) for name, make in TASKS.items()},
    'budget': lambda: fd.BatchDL(TASKS['pairs'](), None, max_tokens=80, shuffle=True),
    'even budget': lambda: fd.BatchDL(TASKS['masked'](), None, max_tokens=64, shuffle=True),
    'budget on a rank': lambda: fd.BatchDL(TASKS['labeled'](), None, 50, True, rank=1, world_size=2),
    'rows on a rank': lambda: fd.BatchDL(TASKS['masked'](), 2, shuffle=True, rank=1, world_size=2),
    'drop_last': lambda: fd.BatchDL(TASKS['labeled'](), 5, shuffle=True, drop_last=True),
    'unshuffled': lambda: fd.BatchDL(TASKS['masked'](), 4),
    **{f'{name} dls': lambda make=make: make().train for name, make in DLS.items()},
}


def listed(batches):
    return [[tensor.tolist() for tensor in batch] for batch in batches]


def following(dl):
    "Two batches from where `dl` is, and the first of the epoch after next"
    epoch = dl.epoch
    found = listed(islice(dl, 2))
    dl.set_epoch(epoch + 2)
    return found + listed([dl.one_batch()])


class Model(torch.nn.Module):
    "It embeds the input at the place `reads`, and has a head for each of the targets `ys`"
    def __init__(self, n_ids, n_out, ys, reads=0):
        super().__init__()
        self.reads = reads
        self.embed = torch.nn.Embedding(n_ids, 2)
        self.heads = torch.nn.ModuleList(torch.nn.Linear(2, n_out) for _ in ys)
        self.per_token = [y.ndim > 1 for y in ys]

    def forward(self, *inputs):
        h = self.embed(inputs[self.reads])
        out = tuple(head(h if each else h[:, 1]) for head, each in zip(self.heads, self.per_token))
        return out if len(out) > 1 else out[0]


class KeywordModel(torch.nn.Embedding):
    "It is called as a transformers model is"
    def forward(self, input_ids, **others):
        return CausalLMOutput(logits=super().forward(input_ids) @ self.weight.T)


def model_for(dls, name):
    ys = dls.one_batch()[dls.n_inp:]
    if name in ('t5', 'translation'):
        return Model(dls.trg_tok.vocab_size, dls.trg_tok.vocab_size, ys, reads=1)
    n_out = dls.c if name in ('tagging', 'classification') else dls.vocab_size
    return Model(dls.vocab_size, n_out, ys)


def learners():
    "A learner for each kind of `*_dls`, and for the other ways to make one"
    metrics = [fd.MaskedAccuracy, fd.TokenPerplexity(), fd.bpc, accuracy]
    for name, make in DLS.items():
        dls = make()
        yield name, Learner(dls, model_for(dls, name), metrics=metrics)
    dls = DLS['packed']()
    callbacks = [fd.TokenAccumulation(n_batches=2), fd.ResumeCallback('export.ckpt')]
    yield 'wrapped', Learner(dls, fd.HFModel(KeywordModel(259, 2), dls), cbs=callbacks)
    for name, others in ('mixed', {}), ('own', {}), ('labeled', dict(metrics=F1Score(average='micro'))):
        dls = DataLoaders.from_dsets(TASKS[name](), TASKS[name](), bs=4, dl_type=fd.BatchDL)
        yield name, Learner(dls, model_for(dls, 'classification' if others else name), **others)
    dls = DataLoaders.from_dsets(*(fd.TwinSequence(8, 8) for _ in range(2)), bs=4, num_workers=0)
    yield 'stock', Learner(dls, model_for(dls, 'twin'), cbs=fd.MaskTargCallback())


def predictions(learn, name):
    "What an exported learner says of a raw item"
    if name == 'stock':
        return learn.get_preds(dl=[(torch.arange(8)[None],)])[0].argmax(-1).tolist()
    item = {'twin': [0, 5, 6, 7, 0, 5], 'own': 3}.get(name, TEXT)
    torch.manual_seed(0)
    answer, _, scores = learn.predict(item)
    first = scores[0] if isinstance(scores, tuple | list) else scores
    return dict(answer=str(answer), best=round(first.max().item(), 4))


def resumable_run(file, fail_at=None):
    "The weights after a run with dropout that saves to `file`"
    set_seed(0)
    dls = DLS['joint']()
    model = model_for(dls, 'joint')
    model.embed = torch.nn.Sequential(model.embed, torch.nn.Dropout(0.2))
    crash = Callback(before_batch=lambda cb: 1 / (cb.train_iter != fail_at))
    learn = Learner(dls, model, cbs=[fd.ResumeCallback(file, every=2), crash])
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(3, 1e-2)
    return model.heads[0].bias[:8].tolist()


def write_stores(expected):
    for name, make in TOKENIZERS.items():
        corpus = fd.pre_tokenize(sentences(6), make(), out=f'stores/{name}')
        expected[f'store {name}'] = [row.tolist() for row in corpus]
    fd.Corpus.from_seqs([[1, 2], [70_000], []], docs=[0, 2, 3]).save('stores/ids')
    for lock in Path('stores').glob('.*'):
        lock.unlink()
    TOKENIZERS['words']().vocab.save('vocab.json')
    frame = fd.read_and_prepare_data(sentences(6), tok=TOKENIZERS['words']())
    frame.to_parquet('frame.parquet')


def write_pickles():
    from fastdata.corpus.core import stored_corpus
    from fastdata.corpus.store import open_store
    prefix = Path('stores/bytes')  # relative, so that the pickle works in any checkout
    stored = stored_corpus(prefix, open_store(prefix), None)
    things = dict(
        tokenizers={name: make() for name, make in TOKENIZERS.items()},
        unfitted=fd.VocabTokenizer(min_freq=2, split=str.split),
        vocab=TOKENIZERS['words']().vocab,
        corpus=documents(),
        stored=stored[1:][[3, 0]].with_tok(fd.ByteTextTokenizer(specials=['<mask>'])),
        column=pd.read_parquet('frame.parquet').tokenized.array,
        tasks={name: make() for name, make in TASKS.items()},
        sampler=fd.BucketSampler([3, 1, 2, 9, 8], bs=2, shuffle=True, seed=1),
        collate=fd.PadCollate({'ids': 7}, 4),
        dls=DLS['classification'](),
    )
    Path('objects.pkl').write_bytes(pickle.dumps(things))


def write_states(expected):
    for name, make in LOADERS.items():
        torch.manual_seed(1)
        dl = make()
        dl.set_epoch(1)
        next(iter(dl))
        state = dl.state_dict()
        dl.load_state_dict(state)
        expected[f'state {name}'] = dict(state=state, batches=following(dl))


def write_learners(expected):
    set_seed(0)
    for name, learn in learners():
        with learn.no_bar(), learn.no_logging():
            learn.fit(1, 0.1)
        learn.export(f'exports/{name}.pkl')
        expected[f'export {name}'] = predictions(learn, name)
    with suppress(ZeroDivisionError):
        resumable_run('checkpoint.pt', fail_at=13)
    expected['checkpoint'] = resumable_run('export.ckpt.unbroken')
    for scratch in Path().glob('export.ckpt*'):
        scratch.unlink()


def main():
    (FOLDER / 'exports').mkdir(parents=True)
    os.chdir(FOLDER)
    expected = {}
    write_stores(expected)
    write_pickles()
    write_states(expected)
    write_learners(expected)
    lines = (f'{json.dumps(k)}:{json.dumps(v, separators=(",", ":"))}' for k, v in expected.items())
    Path('expected.json').write_text('{\n' + ',\n'.join(lines) + '\n}\n')


if __name__ == '__main__':
    import released_cases  # so that pickles name this module, and not __main__
    released_cases.main()
