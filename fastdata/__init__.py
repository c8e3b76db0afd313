"Text in, training batches out. Each public name loads its module on first use."

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

_MODULES = {
    'common.checks': 'DataWarning',
    'corpus.core': 'Corpus',
    'order.buckets': 'BucketSampler',
    'prepare.conll': 'read_conll',
    'prepare.files': 'read_lines',
    'prepare.frames': 'convert_data_to_seq_length read_and_prepare_data',
    'prepare.hub': 'hub_dataset',
    'prepare.pipeline': 'pre_tokenize',
    'tasks.base': 'Task',
    'tasks.bert': 'BertDataset',
    'tasks.causal': 'DocumentDataset',
    'tasks.labeled': 'LabeledDataset',
    'tasks.lm': 'LMDataset',
    'tasks.loss': 'ScoredLoss rank_weight',
    'tasks.masked': 'JointLMDataset MaskedLMDataset',
    'tasks.mixed': 'MixedDataset',
    'tasks.packed': 'PackedDataset',
    'tasks.pairs': 'PairDataset',
    'tasks.t5': 'T5Dataset',
    'tasks.tagging': 'TaggingDataset',
    'tasks.twin': 'DeterministicTwinSequence TwinSequence',
    'tokenizers.bytes': 'ByteTextTokenizer',
    'tokenizers.subwords': 'HFTokenizer',
    'tokenizers.vocab': 'Vocab',
    'tokenizers.words': 'VocabTokenizer',
    'train.accumulation': 'TokenAccumulation',
    'train.classification': 'classification_dls',
    'train.collate': 'PadCollate',
    'train.copying': 'MaskTargCallback twin_dls',
    'train.hf': 'HFModel',
    'train.lengths': 'plot_lengths',
    'train.loader': 'BatchDL',
    'train.metrics': 'MaskedAccuracy TokenLoss TokenPerplexity bpc',
    'train.pretraining': 'bert_dls lm_dls mlm_dls t5_dls',
    'train.resume': 'ResumeCallback',
    'train.tagging': 'tagging_dls',
    'train.translation': 'translation_dls',
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .common.checks import DataWarning
    from .corpus.core import Corpus
    from .order.buckets import BucketSampler
    from .prepare.conll import read_conll
    from .prepare.files import read_lines
    from .prepare.frames import convert_data_to_seq_length, read_and_prepare_data
    from .prepare.hub import hub_dataset
    from .prepare.pipeline import pre_tokenize
    from .tasks.base import Task
    from .tasks.bert import BertDataset
    from .tasks.causal import DocumentDataset
    from .tasks.labeled import LabeledDataset
    from .tasks.lm import LMDataset
    from .tasks.loss import ScoredLoss, rank_weight
    from .tasks.masked import JointLMDataset, MaskedLMDataset
    from .tasks.mixed import MixedDataset
    from .tasks.packed import PackedDataset
    from .tasks.pairs import PairDataset
    from .tasks.t5 import T5Dataset
    from .tasks.tagging import TaggingDataset
    from .tasks.twin import DeterministicTwinSequence, TwinSequence
    from .tokenizers.bytes import ByteTextTokenizer
    from .tokenizers.subwords import HFTokenizer
    from .tokenizers.vocab import Vocab
    from .tokenizers.words import VocabTokenizer
    from .train.accumulation import TokenAccumulation
    from .train.classification import classification_dls
    from .train.collate import PadCollate
    from .train.copying import MaskTargCallback, twin_dls
    from .train.hf import HFModel
    from .train.lengths import plot_lengths
    from .train.loader import BatchDL
    from .train.metrics import MaskedAccuracy, TokenLoss, TokenPerplexity, bpc
    from .train.pretraining import bert_dls, lm_dls, mlm_dls, t5_dls
    from .train.resume import ResumeCallback
    from .train.tagging import tagging_dls
    from .train.translation import translation_dls


def __getattr__(name: str) -> Any:
    if name not in _HOMES: raise AttributeError(f'fastdata has no public name {name!r}')
    globals()[name] = value = getattr(import_module(f'.{_HOMES[name]}', __name__), name)
    return value


def __dir__() -> list[str]: return [*__all__, '__version__']
