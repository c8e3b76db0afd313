"Masked-LM, BERT and T5 batches"
import os
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader

from fastdata import BatchDL, BertDataset, Corpus, HFTokenizer, MaskedLMDataset, T5Dataset
from fastdata.tasks.bert import sample_map

from .causal import tokens
from .inputs import megatron_store
from .timing import BS, SL, calling, looping, once, race


def masked(text):
    from megatron.core.datasets import bert_dataset, helpers, t5_dataset
    from megatron.core.datasets.utils import Split
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling
    theirs = AutoTokenizer.from_pretrained('google-bert/bert-base-uncased')
    collator = DataCollatorForLanguageModeling(theirs)
    sections = [[o for o in part.split('\n') if o.strip()]
                for part in text.raw[:4_000_000].decode(errors='ignore').split('\n\n\n')]
    docs = [[o for o in theirs(lines, add_special_tokens=False)['input_ids'] if o] for lines in sections if lines]
    store = megatron_store(text.tmp / 'pieces', [o for o in docs if o])
    theirs.add_special_tokens(dict(bos_token='[BOS]', eos_token='[EOS]',
                                   additional_special_tokens=[f'<extra_id_{i}>' for i in range(100)]))
    corpus = Corpus.open(text.tmp / 'pieces', HFTokenizer(theirs))

    def ours(dataset): return tokens(BatchDL(dataset, BS, shuffle=True))

    x = torch.from_numpy(corpus.tokens[:BS * SL].astype(np.int64)).view(BS, SL)
    none = torch.zeros_like(x)
    race('Masked LM', ours(MaskedLMDataset(corpus, SL)),
         {'`torch_mask_tokens` alone': calling(lambda: collator.torch_mask_tokens(x.clone(), none), BS * SL / 1e6)},
         'Mtok/s', 10)

    os.environ.setdefault('GLOO_SOCKET_IFNAME', 'lo')
    torch.distributed.init_process_group('gloo', init_method=f'file://{text.tmp}/group', rank=0, world_size=1)
    tok = SimpleNamespace(cls=101, sep=102, mask=103, pad=0, bos=1, eos=2, unique_identifiers={},
                          additional_special_tokens_ids=list(range(104,
                                                                   304)), inv_vocab=dict(enumerate(corpus.tok.itos)))
    data = store, str(text.tmp / 'pieces'), np.arange(corpus.n_docs, dtype=np.int32), 20000, Split.train
    shared = dict(random_seed=0, sequence_length=SL, tokenizer=tok, path_to_cache=str(text.tmp),
                  masking_probability=0.15,
                  short_sequence_probability=0.1, masking_do_full_word=True, masking_do_permutation=False,
                  masking_use_longer_ngrams=False)
    bert = bert_dataset.BERTMaskedWordPieceDataset(*data, bert_dataset.BERTMaskedWordPieceDatasetConfig(
        masking_max_ngram=3, masking_use_geometric_distribution=False, classification_head=True, **shared))
    t5 = t5_dataset.T5MaskedWordPieceDataset(*data, t5_dataset.T5MaskedWordPieceDatasetConfig(
        masking_max_ngram=10, masking_use_geometric_distribution=True, sequence_length_decoder=256, **shared))
    for job, mine, peer in [('BERT, whole-word 3-grams', BertDataset(corpus, SL), bert),
                            ("T5, the paper's style", T5Dataset(corpus, SL), t5),
                            ("T5, Megatron's style", T5Dataset(corpus, SL, 'megatron', decoder_len=256), t5)]:
        race(job, ours(mine), {'megatron-core': looping(DataLoader(peer, BS), BS * SL / 1e6, 0.6)}, 'Mtok/s', 1000)
    torch.distributed.destroy_process_group()

    for copies, epochs in (1, 1), (100, 1), (10, 10):
        big = Corpus.concat([corpus] * copies)
        edges, sizes, work = big.docs, big.lens.astype(np.int32), len(big) * epochs / 1e6
        race(f'Sample map, {len(big):,} sentences, epochs={epochs}',
             once(lambda big=big, epochs=epochs: sample_map(big, SL - 3, 2, 0.1, epochs, None, 1), work),
             {"Megatron's C++": once(lambda o=(edges, sizes, epochs): helpers.build_mapping(
                 *o, 2**62, SL - 3, 0.1, 1, False, 2), work)}, 'Msentences/s', rounds=9)
