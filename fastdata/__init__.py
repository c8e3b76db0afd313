"Text in, training batches out. Each public name loads its module on first use."

__version__ = "0.2.0"

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any
from warnings import warn

# The module of each public name
_PUBLIC = {
    'DataWarning': 'common.checks',
    'Corpus': 'corpus.core',
    'overlap': 'corpus.overlap',
    'twin_dls': 'dls.building',
    'chat_dls': 'dls.chat',
    'preference_dls': 'dls.chat',
    'bert_dls': 'dls.pretraining',
    'lm_dls': 'dls.pretraining',
    'mlm_dls': 'dls.pretraining',
    't5_dls': 'dls.pretraining',
    'classification_dls': 'dls.supervised',
    'tagging_dls': 'dls.supervised',
    'translation_dls': 'dls.supervised',
    'HFModel': 'hf.model',
    'HFTrainer': 'hf.trainer',
    'TokenAccumulation': 'learner.accumulation',
    'BatchDL': 'learner.batch_dl',
    'MaskTargCallback': 'learner.callbacks',
    'plot_lengths': 'learner.display',
    'EntityF1': 'learner.entities',
    'MaskedAccuracy': 'learner.metrics',
    'TokenLoss': 'learner.metrics',
    'TokenPerplexity': 'learner.metrics',
    'bpc': 'learner.metrics',
    'ResumeCallback': 'learner.resume',
    'PadCollate': 'loading.collate',
    'Loader': 'loading.loader',
    'BucketSampler': 'order.buckets',
    'convert_data_to_seq_length': 'prepare.frames',
    'read_and_prepare_data': 'prepare.frames',
    'pre_tokenize': 'prepare.pipeline',
    'read_conll': 'sources.conll',
    'read_lines': 'sources.files',
    'hub_dataset': 'sources.tables',
    'Task': 'tasks.base',
    'BertDataset': 'tasks.bert',
    'DocumentDataset': 'tasks.causal',
    'LMDataset': 'tasks.causal',
    'PackedDataset': 'tasks.causal',
    'LabeledDataset': 'tasks.labeled',
    'TaggingDataset': 'tasks.labeled',
    'ScoredLoss': 'tasks.loss',
    'rank_weight': 'tasks.loss',
    'JointLMDataset': 'tasks.masked',
    'MaskedLMDataset': 'tasks.masked',
    'MixedDataset': 'tasks.mixed',
    'PairDataset': 'tasks.pairs',
    'T5Dataset': 'tasks.t5',
    'DeterministicTwinSequence': 'tasks.twin',
    'TwinSequence': 'tasks.twin',
    'ByteTextTokenizer': 'tokenizers.bytes',
    'HFTokenizer': 'tokenizers.subwords',
    'Vocab': 'tokenizers.vocab',
    'VocabTokenizer': 'tokenizers.words',
}
# Other classes that pickles name as `fastdata.Name`. These names must last as long as the public ones.
_SAVED = {
    'Overlap': 'corpus.overlap',
    'TaskLoaders': 'dls.building',
    'ChatReader': 'dls.chat',
    'TextReader': 'dls.running_text',
    'Summary': 'dls.summary',
    'LabeledReader': 'dls.supervised',
    'PairReader': 'dls.supervised',
    'TaggedReader': 'dls.supervised',
    'OwnShards': 'learner.batch_dl',
    'SharedValidation': 'learner.batch_dl',
    'BlockPadding': 'learner.callbacks',
    'FreshState': 'learner.callbacks',
    'HeadSize': 'learner.callbacks',
    'ScoredTargets': 'learner.callbacks',
    'StockEpochs': 'learner.callbacks',
    'EvenRows': 'learner.gathering',
    'OnScored': 'learner.metrics',
    'GreedySearch': 'learner.search',
    'ModelsTargets': 'learner.wrapped',
    'TokenArray': 'prepare.column',
    'TokenDtype': 'prepare.column',
    'Layout': 'tasks.isolation',
    'PreferenceDataset': 'tasks.preferences',
    'PreferenceLoss': 'tasks.preferences',
    'MultiLabelLoss': 'tasks.targets',
    'RegressionLoss': 'tasks.targets',
    'Tokenizer': 'tokenizers.protocol',
}
# HFTrainer is imported by name, since its base class needs the hf extra and takes seconds to load
__all__ = sorted(_PUBLIC.keys() - {'HFTrainer'})

if TYPE_CHECKING:
    from .common.checks import DataWarning
    from .corpus.core import Corpus
    from .corpus.overlap import overlap
    from .dls.building import twin_dls
    from .dls.chat import chat_dls, preference_dls
    from .dls.pretraining import bert_dls, lm_dls, mlm_dls, t5_dls
    from .dls.supervised import classification_dls, tagging_dls, translation_dls
    from .hf.model import HFModel
    from .hf.trainer import HFTrainer
    from .learner.accumulation import TokenAccumulation
    from .learner.batch_dl import BatchDL
    from .learner.callbacks import MaskTargCallback
    from .learner.display import plot_lengths
    from .learner.entities import EntityF1
    from .learner.metrics import MaskedAccuracy, TokenLoss, TokenPerplexity, bpc
    from .learner.resume import ResumeCallback
    from .loading.collate import PadCollate
    from .loading.loader import Loader
    from .order.buckets import BucketSampler
    from .prepare.frames import convert_data_to_seq_length, read_and_prepare_data
    from .prepare.pipeline import pre_tokenize
    from .sources.conll import read_conll
    from .sources.files import read_lines
    from .sources.tables import hub_dataset
    from .tasks.base import Task
    from .tasks.bert import BertDataset
    from .tasks.causal import DocumentDataset, LMDataset, PackedDataset
    from .tasks.labeled import LabeledDataset, TaggingDataset
    from .tasks.loss import ScoredLoss, rank_weight
    from .tasks.masked import JointLMDataset, MaskedLMDataset
    from .tasks.mixed import MixedDataset
    from .tasks.pairs import PairDataset
    from .tasks.t5 import T5Dataset
    from .tasks.twin import DeterministicTwinSequence, TwinSequence
    from .tokenizers.bytes import ByteTextTokenizer
    from .tokenizers.protocol import Tokenizer
    from .tokenizers.subwords import HFTokenizer
    from .tokenizers.vocab import Vocab
    from .tokenizers.words import VocabTokenizer


def __getattr__(name: str) -> Any:
    module = _PUBLIC.get(name) or _SAVED.get(name)
    if module is None:
        raise AttributeError(f'fastdata has no public name {name!r}')
    globals()[name] = getattr(import_module(f'.{module}', __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, '__version__']


_OLD_MODULES = tuple(f'fastdata.{name}' for name in '''train corpus.parts tasks.lm tasks.packed
    tasks.tagging tokenizers.spelling tokenizers.splitting tokenizers.word_marks'''.split())


class _OldModuleNotice:
    "fastai's `load_learner` hides a missing module behind another error, so this names the cause"

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith(_OLD_MODULES):
            warn(f'{name} is gone. If a pickle of fastdata 0.1.0 asks for it, '
                 'migrate the file with `fastdata upgrade FILE`', stacklevel=1)


sys.meta_path.append(_OldModuleNotice)
