"Masked-LM, BERT and T5 batches"
import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader

import fastdata as fd
from fastdata.tasks.samples import Samples

from . import plain
from .causal import shuffled
from .inputs import megatron_store
from .timing import BS, SL, calling, looping, once, race

MILLIONS_IN_A_BATCH = BS * SL / 1e6


def word_pieces(text, tokenizer):
    "The sections of the text's first 4 MB, each as the ids of its lines"
    documents = []
    for section in text.raw[:4_000_000].decode(errors='ignore').split('\n\n\n'):
        lines = [line for line in section.split('\n') if line.strip()]
        if not lines: continue
        sentences = [ids for ids in tokenizer(lines, add_special_tokens=False).input_ids if ids]
        if sentences: documents.append(sentences)
    return documents


def megatron_datasets(prefix, store, corpus):
    "Its BERT and T5 datasets, which need a process group"
    from megatron.core.datasets import bert_dataset, t5_dataset
    from megatron.core.datasets.utils import Split
    tok = SimpleNamespace(cls=101, sep=102, mask=103, pad=0, bos=1, eos=2, unique_identifiers={},
                          additional_special_tokens_ids=list(range(104, 304)),
                          inv_vocab=dict(enumerate(corpus.tok.itos)))
    data = store, str(prefix), np.arange(corpus.n_docs, dtype=np.int32), 20000, Split.train
    shared = dict(random_seed=0, sequence_length=SL, tokenizer=tok, masking_probability=0.15,
                  path_to_cache=str(prefix.parent), short_sequence_probability=0.1,
                  masking_do_full_word=True, masking_do_permutation=False,
                  masking_use_longer_ngrams=False)
    bert_config = bert_dataset.BERTMaskedWordPieceDatasetConfig(
        masking_max_ngram=3, masking_use_geometric_distribution=False, classification_head=True,
        **shared)
    t5_config = t5_dataset.T5MaskedWordPieceDatasetConfig(
        masking_max_ngram=10, masking_use_geometric_distribution=True, sequence_length_decoder=256,
        **shared)
    return (bert_dataset.BERTMaskedWordPieceDataset(*data, bert_config),
            t5_dataset.T5MaskedWordPieceDataset(*data, t5_config))


def race_masking(corpus, collator):
    x = torch.from_numpy(corpus.tokens[:BS * SL].astype(np.int64)).view(BS, SL)
    no_specials = torch.zeros_like(x)
    peer = calling(lambda: collator.torch_mask_tokens(x.clone(), no_specials), MILLIONS_IN_A_BATCH)
    race('Masked LM', shuffled(fd.MaskedLMDataset(corpus, SL)), {'`torch_mask_tokens` alone': peer},
         'Mtok/s', 10)


def race_samples(prefix, store, corpus):
    os.environ.setdefault('GLOO_SOCKET_IFNAME', 'lo')
    torch.distributed.init_process_group('gloo', init_method=f'file://{prefix.parent}/group',
                                         rank=0, world_size=1)
    bert, t5 = megatron_datasets(prefix, store, corpus)
    for job, ours, theirs in [
            ('BERT, whole-word 3-grams', fd.BertDataset(corpus, SL), bert),
            ("T5, Megatron's style", fd.T5Dataset(corpus, SL, 'megatron', decoder_len=256), t5)]:
        peer = looping(DataLoader(theirs, BS), MILLIONS_IN_A_BATCH, seconds=0.6)
        race(job, shuffled(ours), {'megatron-core': peer}, 'Mtok/s', 1000)
    torch.distributed.destroy_process_group()


def race_paper_spans(corpus):
    "Megatron's T5 draws its spans in another way, so the peer is the paper's recipe in NumPy"
    ours = fd.T5Dataset(corpus, SL)
    by_hand = DataLoader(plain.Spans(corpus.tokens, ours.raw_len), BS, shuffle=True, drop_last=True)
    race("T5, the paper's style", shuffled(ours),
         {'its recipe in NumPy': looping(by_hand, MILLIONS_IN_A_BATCH)}, 'Mtok/s', 10)


def race_sample_map(corpus, epochs):
    from megatron.core.datasets.helpers import build_mapping
    ours = partial(Samples, corpus, room=SL - 3, least=2, epochs=epochs, seed=1,
                   block_size=len(corpus))  # the whole map, as Megatron makes it
    theirs = partial(build_mapping, corpus.docs, corpus.lens.astype(np.int32), epochs, 2**62,
                     SL - 3, 0.1, 1, False, 2)
    millions = len(corpus) * epochs / 1e6
    race(f'Sample map, {len(corpus):,} sentences, epochs={epochs}', once(ours, millions),
         {"Megatron's C++": once(theirs, millions)}, 'Msentences/s', rounds=9)


def masked(text):
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling
    tokenizer = AutoTokenizer.from_pretrained('google-bert/bert-base-uncased')
    collator = DataCollatorForLanguageModeling(tokenizer)
    prefix = text.tmp / 'pieces'
    store = megatron_store(prefix, word_pieces(text, tokenizer))
    sentinels = [f'<extra_id_{i}>' for i in range(100)]
    tokenizer.add_special_tokens(dict(bos_token='[BOS]', eos_token='[EOS]',
                                      additional_special_tokens=sentinels))
    corpus = fd.Corpus.open(prefix, fd.HFTokenizer(tokenizer))
    race_masking(corpus, collator)
    race_samples(prefix, store, corpus)
    race_paper_spans(corpus)
    for copies, epochs in (1, 1), (100, 1), (10, 10):
        race_sample_map(fd.Corpus.concat([corpus] * copies), epochs)
