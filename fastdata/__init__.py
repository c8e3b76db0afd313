"Text in, training batches out. Each public name loads its module on first use."

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

# The module of each public name
_PUBLIC = {
    'DataWarning': 'common.checks',
    'Corpus': 'corpus.core',
    'BucketSampler': 'order.buckets',
    'read_conll': 'prepare.conll',
    'read_lines': 'prepare.files',
    'convert_data_to_seq_length': 'prepare.frames',
    'read_and_prepare_data': 'prepare.frames',
    'hub_dataset': 'prepare.hub',
    'pre_tokenize': 'prepare.pipeline',
    'Task': 'tasks.base',
    'BertDataset': 'tasks.bert',
    'DocumentDataset': 'tasks.causal',
    'LabeledDataset': 'tasks.labeled',
    'LMDataset': 'tasks.causal',
    'ScoredLoss': 'tasks.loss',
    'rank_weight': 'tasks.loss',
    'JointLMDataset': 'tasks.masked',
    'MaskedLMDataset': 'tasks.masked',
    'MixedDataset': 'tasks.mixed',
    'PackedDataset': 'tasks.causal',
    'PairDataset': 'tasks.pairs',
    'T5Dataset': 'tasks.t5',
    'TaggingDataset': 'tasks.labeled',
    'DeterministicTwinSequence': 'tasks.twin',
    'TwinSequence': 'tasks.twin',
    'ByteTextTokenizer': 'tokenizers.bytes',
    'HFTokenizer': 'tokenizers.subwords',
    'Vocab': 'tokenizers.vocab',
    'VocabTokenizer': 'tokenizers.words',
    'TokenAccumulation': 'train.accumulation',
    'classification_dls': 'train.classification',
    'PadCollate': 'train.collate',
    'MaskTargCallback': 'train.copying',
    'twin_dls': 'train.copying',
    'HFModel': 'train.hf',
    'plot_lengths': 'train.lengths',
    'BatchDL': 'train.loader',
    'MaskedAccuracy': 'train.metrics',
    'TokenLoss': 'train.metrics',
    'TokenPerplexity': 'train.metrics',
    'bpc': 'train.metrics',
    'bert_dls': 'train.pretraining',
    'lm_dls': 'train.pretraining',
    'mlm_dls': 'train.pretraining',
    't5_dls': 'train.pretraining',
    'ResumeCallback': 'train.resume',
    'tagging_dls': 'train.tagging',
    'translation_dls': 'train.translation',
}
# Other classes that pickles name as `fastdata.Name`. These names must last as long as the public ones.
_SAVED = {
    # tokenizers

    # frames

    # tasks

    # loaders and learners
}
__all__ = sorted(_PUBLIC)

if TYPE_CHECKING:
    from .corpus.core import Corpus


def __getattr__(name: str) -> Any:
    module = _PUBLIC.get(name) or _SAVED.get(name)
    if module is None:
        raise AttributeError(f'fastdata has no public name {name!r}')
    globals()[name] = getattr(import_module(f'.{module}', __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, '__version__']
