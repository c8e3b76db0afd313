"`BatchDL` with every task: workers, ranks and resuming"
import gc
import json
import multiprocessing
import pickle
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from fastai.data.core import DataLoaders
from fasttransform import ItemTransform
from helpers import TASKS, TOK, corpus, everything, listed, python, sentences

import fastdata as fd

every_task = pytest.mark.parametrize('make', TASKS.values(), ids=TASKS)
every_limit = pytest.mark.parametrize('limit', [dict(bs=4), dict(bs=None, max_tokens=130)], ids=['rows', 'tokens'])


def epochs(dl, n=2): return [listed(dl) for _ in range(n)]


def scored(task, batches):
    "The scored targets of each row that has any, which do not depend on padding"
    rows = [[o[o != -100].tolist() for o in row] for batch in batches for row in zip(*batch[task.n_inp:])]
    return [o for o in rows if any(o)]


@every_task
def test_one_row_stock_loaders_and_whole_batches_agree(make):
    task = make()
    task.seed = 3
    n, whole = len(task), task.batch(range(len(task)), task.width)
    assert listed([whole]) == listed([map(torch.stack, zip(*(task[i] for i in range(n))))])
    assert listed([whole]) == listed(DataLoaders.from_dsets(task, bs=n, shuffle=False, num_workers=0).train)
    assert listed([everything(task)]) == listed(torch.utils.data.DataLoader(task, n)) == listed(fd.BatchDL(task, n))
    for bad in n, -n - 1:
        with pytest.raises(IndexError, match=f'Row {bad} is out of range'): task[bad]
        with pytest.raises(IndexError, match=f'Row {bad} is out of range'): task.batch([0, bad])


@every_task
@every_limit
def test_workers_change_nothing(make, limit):
    alone, forked = (fd.BatchDL(make(), shuffle=True, seed=1, num_workers=n, **limit) for n in (0, 2))
    first, second = epochs(alone)
    assert [first, second] == epochs(forked) and first != second and len(first) == len(second) == len(alone)


def test_spawned_workers_change_nothing():
    for name in 'mixed packed', 'masked texts':
        options = dict(dataset=TASKS[name](), bs=4, shuffle=True, seed=1)
        spawned = fd.BatchDL(**options, num_workers=2, multiprocessing_context='spawn')
        spawned.set_epoch(1)
        assert listed(spawned) == epochs(fd.BatchDL(**options))[1]


@every_task
@every_limit
def test_resuming_at_every_step_gives_the_unbroken_run(make, limit):
    task = make()
    def loader(**options): return fd.BatchDL(task, shuffle=True, **limit, **options)
    dl, run, states = loader(), [], []
    for _ in range(3):
        for batch in dl:
            run += listed([batch])
            states.append(json.dumps(dl.state_dict()))
    for done, state in enumerate(states[:2 * len(dl) + 1], 1):
        resumed = loader()
        resumed.load_state_dict(json.loads(state))
        rest = listed(islice(resumed, 1))
        again = loader(num_workers=2 * (done == 3))  # stop and resume a second time
        again.load_state_dict(resumed.state_dict())
        for epoch in range(again.epoch, 3):
            again.set_epoch(epoch)
            rest += listed(again)
        assert rest == run[done:]


def test_a_state_taken_under_workers_resumes_in_a_new_process_without_replay():
    dl = fd.BatchDL(TASKS['bert'](), 4, shuffle=True, num_workers=2)
    batches = iter(dl)
    next(batches), next(batches)
    code = '''
import json, sys, helpers, fastdata
task, built = helpers.TASKS['bert'](), []
task.build = lambda *args, build=task.build: built.append(1) or build(*args)
dl = fastdata.BatchDL(task, 4, shuffle=True)
dl.load_state_dict(json.loads(sys.argv[1]))
print(json.dumps([helpers.listed(dl), len(built)]))'''
    rest, built = json.loads(python(code, json.dumps(dl.state_dict())).stdout)
    assert rest == listed(batches) and built == len(dl) - 2


@every_task
@every_limit
@pytest.mark.parametrize('world', [2, 5])
def test_ranks_step_together_and_see_each_row_once(make, limit, world):
    task = make()
    ranks = [fd.BatchDL(task, shuffle=True, seed=1, rank=i, world_size=world, **limit) for i in range(world)]
    alone = fd.BatchDL(task, shuffle=True, seed=1, **limit | dict(bs=limit['bs'] and limit['bs'] * world))
    for _ in range(2):
        steps, together = list(zip(*ranks, strict=True)), list(alone)
        assert {len(o) for o in ranks} == {len(steps)}
        assert scored(task, [o for step in steps for o in step]) == scored(task, together)
        if limit['bs']: assert [scored(task, o) for o in steps] == [scored(task, [o]) for o in together]
        else: assert all(batch[0].numel() <= 130 for step in steps for batch in step)


def test_streams_continue_on_each_rank():
    data = fd.Corpus.from_seqs([range(65)])
    ranks = [fd.BatchDL(fd.LMDataset(data, 4, streams=4), 2, shuffle=True, rank=i, world_size=2) for i in (0, 1)]
    x = torch.cat([torch.cat([x for x, _ in dl], 1) for dl in ranks])
    assert x.tolist() == torch.arange(64).view(4, 16).tolist()
    with pytest.raises(ValueError, match='4 streams need'): fd.BatchDL(fd.LMDataset(data, 4, streams=4), 3)


@pytest.mark.parametrize('name', ['masked', 'masked texts', 'mixed'])
def test_a_state_moves_between_world_sizes(name):
    def ranks(n): return [fd.BatchDL(TASKS[name](), 4 // n, shuffle=True, rank=i, world_size=n) for i in range(n)]
    def steps(loaders): return [scored(loaders[0].dataset, o) for o in zip(*loaders)]
    saved = ranks(2)
    running = [iter(o) for o in saved]
    for batches in running * 2: next(batches)
    state, rest = saved[0].state_dict(), [scored(saved[0].dataset, o) for o in zip(*running)]
    for loaders in ranks(1), ranks(4):
        for dl in loaders: dl.load_state_dict(state)
        assert steps(loaders) == rest


def test_a_state_from_other_data_or_options_is_refused():
    state, tokens = fd.BatchDL(fd.MaskedLMDataset(corpus(), 24), 4).state_dict(), corpus().tokens.copy()
    tokens[500] += 1
    edited = fd.Corpus(tokens, corpus().offsets, corpus().docs, TOK)
    for task, options, message in [(fd.MaskedLMDataset(edited, 24), {}, "data was '.*' and is now '"),
                                   (fd.MaskedLMDataset(corpus(), 24, mask_prob=0.2), {}, 'was 0.15 and is now 0.2'),
                                   (TASKS['masked'](), dict(shuffle=True), 'shuffle was False and is now True')]:
        with pytest.raises(ValueError, match=message): fd.BatchDL(task, 4, **options).load_state_dict(state)


def test_a_mix_exhausts_each_source_across_epochs_and_masks_repeats_anew():
    small, large = (fd.MaskedLMDataset(fd.Corpus.from_seqs([[o] * 30 for o in ids], TOK), 32)
                    for ids in ([9], range(10, 40)))
    dl = fd.BatchDL(fd.MixedDataset([small, large], [1, 1], n=20), 4, shuffle=True)
    y = torch.cat([batch[2] for _ in range(3) for batch in dl])
    source = y.max(1).values
    assert sorted(source[source > 9].tolist()) == list(range(10, 40)) and len(y[source == 9].unique(dim=0)) == 30
    assert (source == 9).view(-1, 4).sum(1).tolist() == [2] * 15


def test_a_held_batch_is_never_overwritten():
    dl = fd.BatchDL(fd.TwinSequence(512, 64 * 30), shuffle=True)
    kept = [(x[3:4].numpy(), x[3:4].clone()) for x, _ in dl]
    list(dl)
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_drop_last_leaves_out_other_rows_each_epoch_and_looking_does_not_advance():
    dl = fd.BatchDL(fd.LabeledDataset(TOK.encode_batch(sentences(10)), range(10)), 4, shuffle=True, drop_last=True)
    assert listed([dl.one_batch()]) == listed([dl.one_batch()]) and dl.show_batch(show=False) and dl.epoch == 0
    seen = [frozenset(torch.cat([y for *_, y in dl]).tolist()) for _ in range(9)]
    assert {len(o) for o in seen} == {8} and len(frozenset.union(*seen)) == 10


def _grows(task, sender):
    process, batches = psutil.Process(), iter(fd.BatchDL(task, 64))
    next(batches)
    gc.collect()  # a first collection copies the pages of every Python object, whatever the task
    before = process.memory_full_info().uss
    for _ in batches: pass
    sender.send(process.memory_full_info().uss - before)


def test_a_forked_reader_copies_nothing():
    task = fd.DocumentDataset(fd.Corpus(np.ones(4_000_000, np.int64), np.arange(200_001) * 20), 32)
    task[0]
    receiver, sender = multiprocessing.Pipe()
    (child := multiprocessing.get_context('fork').Process(target=_grows, args=(task, sender))).start()
    child.join()
    assert receiver.recv() < task.corpus.tokens.nbytes / 10


class Marked(ItemTransform):
    def encodes(self, batch): return (batch[0] + 1000, *batch[1:])


def test_every_derived_loader_keeps_the_settings():
    tok, texts = fd.VocabTokenizer(specials=['<unk>', '<eos>', '<pad>']), sentences(60)
    dls = fd.classification_dls(texts, tok, label=[0, 1] * 30, valid=0.5, max_tokens=30, after_batch=Marked())
    stock = DataLoaders.from_dsets(dls.train_ds, dls.valid_ds, dl_type=fd.BatchDL, max_tokens=30, after_batch=Marked())
    for dl in (o for both in (dls, stock) for o in (both.train, both.valid, both.train.new(), both.test_dl(texts))):
        padding = torch.cat([x[~mask] for x, mask, *_ in dl])
        assert padding.unique().tolist() == [1002] and max(x.numel() for x, *_ in dl) <= 30
    for misspelt in (lambda: dls.train.new(max_token=1), lambda: dls.test_dl(texts, b=1), lambda: fd.twin_dls(sl=8),
                     lambda: fd.lm_dls(texts, overflow='drop'), lambda: fd.MaskedLMDataset(corpus(), 8, mask_prb=0.1),
                     lambda: DataLoaders.from_dsets(dls.train_ds, dl_type=fd.BatchDL, val_bs=2)):
        with pytest.raises(TypeError): misspelt()
    with pytest.raises(ValueError, match='use after_batch'): fd.BatchDL(dls.train_ds, after_item=Marked())


def test_changing_bs_on_a_loader_takes_effect():
    dl = fd.twin_dls(8, 32, 16).train
    dl.bs = 4
    assert [len(x) for x, _ in dl] == [4] * len(dl) == [4] * 8


def test_batches_go_to_the_device():
    assert {o.device.type for o in fd.twin_dls(8, device='meta').valid.one_batch()} == {'meta'}


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA device')
def test_batches_reach_a_gpu_intact():
    gpu, cpu = (fd.twin_dls(512, 640, seed=0, device=o).train for o in ('cuda', 'cpu'))
    assert listed(list(gpu)) == listed(cpu)


def test_set_epoch_moves_an_unshuffled_loader_but_never_one_for_validation():
    twins = TASKS['twin']()
    train, valid = DataLoaders.from_dsets(twins, twins, bs=37, dl_type=fd.BatchDL, seed=0).loaders
    fixed = fd.twin_dls(12, 20).valid
    loaders, rows = [train, fd.BatchDL(twins, seed=1), valid, fixed, fixed.new(shuffle=False)], []
    for epoch in range(3):
        for dl in loaders: dl.set_epoch(epoch)
        rows.append([frozenset(map(tuple, dl.one_batch()[0].tolist())) for dl in loaders])
    assert [len(frozenset.union(*o)) for o in zip(*rows)] == [111, 111, 37, 2, 2]
    twins.seed, twins.epoch = 5, 3
    assert listed(loaders[1].new(training=False)) == listed([everything(twins)])
    loaders[1].set_epoch(0)
    assert listed(loaders[1]) == listed([everything(fd.TwinSequence(12, 37, 5, mask=True))])


@pytest.mark.parametrize('workers', [0, 2])
def test_a_mix_reaches_all_of_a_large_source_under_torchs_loader(workers):
    large, small = (fd.LMDataset(fd.Corpus.from_seqs([o]), 1) for o in (range(41), range(100, 103)))
    torch.manual_seed(0)
    dl = torch.utils.data.DataLoader(fd.MixedDataset([large, small], [1, 1]), 8, shuffle=True, num_workers=workers)
    assert len({o for _ in range(12 if workers else 2) for x, _ in dl for o in x.flatten().tolist()}) == 42


@pytest.mark.parametrize('base, args', [(fd.LMDataset, (corpus(), 8)), (fd.DeterministicTwinSequence, (8, 4))])
def test_a_subclass_that_overrides_build_is_obeyed_on_every_route(base, args):
    class Blank(base):
        def build(self, *args): return tuple(o * 0 for o in super().build(*args))
    mix = fd.MixedDataset([task := Blank(*args)], [1])
    assert not any(o.any() for o in (*task[0], *task.batch([0]), *mix[0], *mix.batch([0])))


def test_a_pass_that_stops_early_is_not_repeated():
    dl = fd.BatchDL(TASKS['twin'](), 4, shuffle=True)
    passes = [listed(islice(dl, 3)) for _ in range(3)]
    assert passes[0] != passes[1] != passes[2] and dl.epoch == 2
    for epoch in 2, 1:
        dl.set_epoch(epoch)
        assert listed(islice(dl, 1)) + listed(dl)[1:3] == passes[epoch]


def test_looking_moves_neither_a_pass_under_way_nor_one_rank():
    dl, rank = (fd.BatchDL(TASKS['twin'](), 4, shuffle=True, seed=0, rank=0, world_size=o) for o in (1, 2))
    for _ in dl:
        if dl.step: list(islice(dl, 2))
    assert dl.epoch == 1
    assert listed(islice(rank, 3)) == listed(islice(rank, 3))
    list(islice(dl, 3))
    assert dl.state_dict()['step'] == 3 and listed([dl.one_batch()]) == listed(islice(dl, 1))


def test_drop_last_alone_does_not_make_a_loader_one_for_validation():
    dl = fd.BatchDL(TASKS['twin'](), 4, drop_last=False)
    before = listed(dl)
    dl.set_epoch(1)
    assert listed(dl) != before


def test_validation_masks_are_the_same_on_every_route():
    dls = fd.mlm_dls(corpus(90), 24)
    assert listed([dls.valid_ds[1]]) == listed([dls.valid_ds[1]]) == listed([[o[1] for o in dls.valid.one_batch()]])


@every_task
@every_limit
def test_batch_dl_gives_the_batches_of_its_loader(make, limit):
    options = dict(limit, shuffle=True, seed=2, rank=1, world_size=2)
    assert epochs(fd.Loader(make(), **options)) == epochs(fd.BatchDL(make(), **options))


@pytest.mark.parametrize('name', ['masked texts', 'masked', 'mixed pairs'])
@pytest.mark.parametrize('before, after', [(2, 1), (1, 3), (3, 2)])
def test_a_run_under_a_budget_resumes_on_another_number_of_ranks(name, before, after):
    task = TASKS[name]()

    def ranks(n):
        return [fd.Loader(task, None, 100, shuffle=True, rank=i, world_size=n) for i in range(n)]

    def in_step_order(loaders):
        return scored(task, [batch for step in zip(*loaders, strict=True) for batch in step])

    saved = ranks(before)
    running = [iter(loader) for loader in saved]
    for batches in running:
        next(batches)
    resumed = ranks(after)
    for loader in resumed:
        loader.load_state_dict(saved[0].state_dict())
    assert resumed[0].step + len(list(resumed[0].plan.steps(resumed[0].position.done))) == len(resumed[0])
    assert in_step_order(resumed) == in_step_order(running)
    assert in_step_order(resumed) == in_step_order(saved)


def test_a_look_at_a_resumed_loader_keeps_its_place():
    running, resumed = (fd.Loader(TASKS['twin'](), 4, shuffle=True) for _ in range(2))
    batches = iter(running)
    next(batches), next(batches)
    resumed.load_state_dict(running.state_dict())
    next(iter(resumed))
    assert listed(resumed) == listed(batches)


class ListLabels(fd.Task):
    "A user's task that declares nothing"
    vocab_size = 9

    def __init__(self, labels):
        self.labels = labels
        super().__init__(len(labels), 1)

    def build(self, rows, draws, width):
        return rows[:, None] % 9, np.array([[len(self.labels[row])] for row in rows])


def test_a_users_task_is_known_by_its_labels_and_exported_without_them():
    labels = ['secret', 'b', 'cc'] * 4
    state = fd.Loader(ListLabels(labels), 4).state_dict()
    fd.Loader(ListLabels(list(labels)), 4).load_state_dict(state)
    with pytest.raises(ValueError, match='data was'):
        fd.Loader(ListLabels(['other', *labels[1:]]), 4).load_state_dict(state)
    assert b'secret' not in pickle.dumps(DataLoaders(fd.BatchDL(ListLabels(labels))).new_empty())


def test_a_pickled_loader_goes_on_from_its_epoch():
    loader = fd.Loader(TASKS['masked texts'](), 4, shuffle=True)
    list(loader)
    assert listed(pickle.loads(pickle.dumps(loader))) == listed(loader)


def test_loaders_and_tasks_work_without_fastai():
    python('''
import sys
sys.modules['fastai'] = None
import fastdata, helpers
for make in helpers.TASKS.values():
    task = make()
    loader = fastdata.Loader(task, 4, shuffle=True)
    model = helpers.Bag(task)
    for batch in loader:
        loader.loss_func(model(*batch[:task.n_inp]), *batch[task.n_inp:]).backward()
    loader.load_state_dict(loader.state_dict())
    assert task.decode(task[0])[0]
''')


@pytest.mark.filterwarnings('ignore')
def test_lightning_sees_each_batch_once_and_resumes_in_mid_epoch(tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, stop_after=None):
            super().__init__()
            self.embed = torch.nn.Embedding(128, 128)
            self.seen = []
            self.stop_after = stop_after

        def training_step(self, batch, _):
            if len(self.seen) == self.stop_after: raise InterruptedError
            self.seen += listed([batch])
            return fd.ScoredLoss()(self.embed(batch[0]), batch[1])

        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)

    def loader(): return fd.Loader(TASKS['twin'](), 8, shuffle=True, seed=0)

    def fit(module, **options):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, 'run', every_n_train_steps=1,
                                                            enable_version_counter=False)
        lightning.Trainer(max_epochs=3, accelerator='cpu', logger=False, callbacks=saver,
                          enable_progress_bar=False, enable_model_summary=False).fit(module, loader(), **options)

    first, second = Module(stop_after=7), Module()
    with pytest.raises(InterruptedError):
        fit(first)
    fit(second, ckpt_path=tmp_path / 'run.ckpt')
    assert first.seen + second.seen == sum(epochs(loader(), 3), [])


def test_assigning_a_dataset_to_a_loader_takes_effect():
    dl = fd.BatchDL(fd.TwinSequence(8, 8), 4, seed=0)
    dl.dataset = fd.TwinSequence(6, 12)
    assert listed(dl) == listed(fd.BatchDL(fd.TwinSequence(6, 12), 4, seed=0))
