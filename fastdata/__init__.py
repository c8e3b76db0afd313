"Text in, training batches out. Each public name loads its module on first use."

__version__ = "0.1.0"

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any
from warnings import warn

# The module of each public name
_PUBLIC = {
    'DataWarning': 'common.checks',
    'Corpus': 'corpus.core',
    'BucketSampler': 'order.buckets',
    'read_conll': 'sources.conll',
    'read_lines': 'sources.files',
    'convert_data_to_seq_length': 'prepare.frames',
    'read_and_prepare_data': 'prepare.frames',
    'hub_dataset': 'sources.tables',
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
    'TokenAccumulation': 'learner.accumulation',
    'classification_dls': 'dls.supervised',
    'PadCollate': 'loading.collate',
    'MaskTargCallback': 'learner.callbacks',
    'twin_dls': 'dls.building',
    'HFModel': 'hf',
    'plot_lengths': 'learner.display',
    'Loader': 'loading.loader',
    'BatchDL': 'learner.batch_dl',
    'MaskedAccuracy': 'learner.metrics',
    'TokenLoss': 'learner.metrics',
    'TokenPerplexity': 'learner.metrics',
    'bpc': 'learner.metrics',
    'bert_dls': 'dls.pretraining',
    'lm_dls': 'dls.pretraining',
    'mlm_dls': 'dls.pretraining',
    't5_dls': 'dls.pretraining',
    'ResumeCallback': 'learner.resume',
    'tagging_dls': 'dls.supervised',
    'translation_dls': 'dls.supervised',
}
# Other classes that pickles name as `fastdata.Name`. These names must last as long as the public ones.
_SAVED = {
    # tokenizers

    # frames
    'TokenArray': 'prepare.column',
    'TokenDtype': 'prepare.column',

    # tasks

    # loaders and learners
    'Tokenizer': 'tokenizers.protocol',
    'TaskLoaders': 'dls.building',
    'TextReader': 'dls.running_text',
    'LabeledReader': 'dls.supervised',
    'TaggedReader': 'dls.supervised',
    'PairReader': 'dls.supervised',
    'OnScored': 'learner.metrics',
    'ScoredTargets': 'learner.callbacks',
    'StockEpochs': 'learner.callbacks',
    'BlockPadding': 'learner.callbacks',
    'GreedySearch': 'learner.callbacks',
    'OwnShards': 'learner.batch_dl',
    'SharedValidation': 'learner.batch_dl',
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


class _OldModuleNotice:
    "fastai's `load_learner` hides a missing module behind another error, so this names the cause"

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in ('fastdata.train', 'fastdata.corpus.parts', 'fastdata.tokenizers.splitting'):
            warn(f'{name} is gone. If a pickle of fastdata 0.1.0 asks for it, '
                 'migrate the file with `fastdata upgrade FILE`', stacklevel=1)


sys.meta_path.append(_OldModuleNotice)
