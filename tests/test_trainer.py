"`HFTrainer`, and fastdata's datasets under the stock `Trainer` and `StatefulDataLoader`"
import gc
import subprocess
import sys
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import trainers
import transformers as tf
from accelerate.data_loader import prepare_data_loader
from helpers import TASKS, TOK, everything, listed, python, sentences, texts
from test_transformers import MODELS
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, SubsetRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from trainers import (
    arguments,
    language_model,
    masked_model,
    numbered,
    rows_by_epoch,
    seeded_masks,
    seeded_mix,
    stock_epochs,
    unseeded_mix,
    weights,
)

import fastdata as fd
from fastdata.tasks.preferences import PreferenceLoss


@pytest.fixture(scope='module', autouse=True)
def quick_collections():
    "`Trainer` collects garbage for each run, which would go through all that was ever imported"
    gc.freeze()
    yield
    gc.unfreeze()


def documents_loss(model, corpus):
    "The mean loss of all next tokens, from one document at a time"
    documents = [torch.tensor(ids.tolist()) for ids in corpus]
    logits = torch.cat([model(input_ids=ids[None]).logits[0, :-1] for ids in documents])
    return cross_entropy(logits, torch.cat([ids[1:] for ids in documents]))


def stepped(model, loss):
    "The weights after one step of SGD"
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return weights(model)


def without_dropout(make):
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout): module.p = 0.
        if isinstance(getattr(module, 'dropout', None), float): module.dropout = 0.
    return model


# The loss

@pytest.mark.parametrize('max_tokens', [None, 100])
@pytest.mark.parametrize('kind', [fd.DocumentDataset, fd.PackedDataset])
def test_an_update_follows_the_mean_loss_of_all_its_targets(kind, max_tokens, tmp_path):
    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=100)
    trainer = fd.HFTrainer(language_model(), args, kind(texts(), 48), max_tokens=max_tokens)
    reported = trainer.train().training_loss
    model = language_model()
    loss = documents_loss(model, texts())
    assert reported == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(weights(trainer.model), stepped(model, loss))


@pytest.mark.parametrize('name', MODELS)
def test_every_task_trains_and_evaluates_as_one_large_batch_would(name, tmp_path):
    task = TASKS[name]().with_seed(0)
    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=100)
    trainer = fd.HFTrainer(without_dropout(MODELS[name]), args, task, task)
    model = without_dropout(MODELS[name])
    loss = model(**task.for_model(model).as_dict(everything(task))).loss
    assert trainer.evaluate()['eval_loss'] == pytest.approx(loss.item(), rel=1e-5)
    trainer.train()
    torch.testing.assert_close(weights(trainer.model), stepped(model, loss))


def test_no_batch_exceeds_the_budget_and_only_scored_places_get_logits(tmp_path):
    model = language_model()
    sizes = []
    model.register_forward_hook(lambda _, positional, keywords, out: sizes.append(
        (keywords['input_ids'].numel(), out.logits.shape[:2].numel())), with_kwargs=True)
    task = fd.DocumentDataset(texts(), 48)
    fd.HFTrainer(model, arguments(tmp_path, num_train_epochs=1), task, max_tokens=90).train()
    tokens, logits = zip(*sizes)
    assert max(tokens) <= 90
    assert sum(logits) == texts().n_tokens - len(texts())


def test_label_smoothing_and_the_balancing_of_experts_are_kept(tmp_path):
    task = fd.LMDataset(texts(), 16)
    x, y = everything(task)
    args = arguments(tmp_path, max_steps=1, per_device_train_batch_size=len(task),
                     label_smoothing_factor=0.2)
    model = language_model('mixtral', output_router_logits=True, router_aux_loss_coef=0.5)
    out = model(input_ids=x)
    expected = cross_entropy(out.logits.transpose(1, 2), y, label_smoothing=0.2) + 0.5 * out.aux_loss
    assert fd.HFTrainer(model, args, task).train().training_loss == pytest.approx(expected.item())


@pytest.mark.parametrize('regression', [False, True])
def test_several_labels_and_scores_get_their_own_loss(regression, tmp_path):
    frame = pd.DataFrame(dict(text=sentences(14), a=[0, 1] * 7, b=[1] * 5 + [0] * 9, c=[0, 1] * 7))
    task = fd.classification_dls(frame, tok=TOK, label=('a', 'b', 'c'), regression=regression,
                                 valid=0, bs=2).train_ds
    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=100)
    trainer = fd.HFTrainer(without_dropout(MODELS['labeled']), args, task)
    trainer.train()
    model = without_dropout(MODELS['labeled'])
    model.config.problem_type = 'regression' if regression else 'multi_label_classification'
    loss = model(**task.as_dict(everything(task))).loss
    torch.testing.assert_close(weights(trainer.model), stepped(model, loss))


def test_a_loss_on_preferences_weighs_every_pair_alike(tmp_path):
    def margin(logits, y):
        chosen, rejected = PreferenceLoss.log_likelihoods(logits, y).unbind(1)
        return (rejected - chosen).mean()

    records = [dict(prompt=a, chosen=b, rejected=c)
               for a, b, c in zip(*(sentences(10, seed) for seed in range(3)))]
    task = fd.preference_dls(records, TOK, 128, valid=0, bs=2).train_ds
    task.loss_func = margin
    *inputs, y = everything(task)
    expected = margin(language_model()(**task.as_dict(inputs)).logits, y).item()
    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=100)
    trainer = fd.HFTrainer(language_model(), args, task, task)
    assert trainer.evaluate()['eval_loss'] == pytest.approx(expected, rel=1e-4)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match='rows of predictions'): trainer.predict(task)


@pytest.mark.parametrize('family', ['llama', 'mpt'])
def test_packed_rows_train_in_mixed_precision(family, tmp_path):
    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=100, bf16=True)
    trainer = fd.HFTrainer(language_model(family), args, fd.PackedDataset(texts(), 48))
    expected = documents_loss(language_model(family), texts()).item()
    assert trainer.train().training_loss == pytest.approx(expected, rel=0.01)
    assert trainer.evaluate(fd.PackedDataset(texts(), 64))['eval_loss'] < expected


def test_a_model_with_no_pair_head_trains_on_the_masked_tokens(tmp_path):
    task = TASKS['bert']().with_seed(0)
    trainer = fd.HFTrainer(masked_model(), arguments(tmp_path, max_steps=2), task, task)
    with pytest.warns(UserWarning, match='pair label') as caught:
        trainer.train()
        loss = trainer.evaluate()['eval_loss']
    assert sum('pair label' in str(o.message) for o in caught) == 1
    assert loss == pytest.approx(trainer.model(**task.as_dict(everything(task)[:4])).loss.item())


def test_a_subclass_is_a_trainer_and_may_change_the_loss(tmp_path):
    class Doubled(fd.HFTrainer):
        def compute_loss(self, *positional, **options):
            return 2 * super().compute_loss(*positional, **options)

    task = fd.DocumentDataset(texts(4), 48)
    trainer = Doubled(language_model(), arguments(tmp_path, max_steps=1), task)
    assert type(trainer) is Doubled and issubclass(Doubled, tf.Trainer)
    expected = 2 * documents_loss(language_model(), texts(4)).item()
    assert trainer.train().training_loss == pytest.approx(expected)


# Evaluating

@pytest.mark.parametrize('max_tokens', [None, 100])
def test_predictions_come_in_the_order_of_the_rows(max_tokens, tmp_path):
    task = TASKS['labeled']()
    model = MODELS['labeled']().eval()

    def accuracy(found): return dict(accuracy=(found.predictions.argmax(1) == found.label_ids).mean())

    trainer = fd.HFTrainer(model, arguments(tmp_path), max_tokens=max_tokens, compute_metrics=accuracy)
    *inputs, y = everything(task)
    logits = model(**task.as_dict(inputs)).logits.detach()
    found = trainer.predict(task)
    np.testing.assert_allclose(found.predictions, logits, atol=1e-6)
    assert found.label_ids.tolist() == y.tolist()
    assert found.metrics['test_accuracy'] == pytest.approx((logits.argmax(1) == y).float().mean())
    unlabeled = trainer.predict(task.without_targets())
    np.testing.assert_allclose(unlabeled.predictions, logits, atol=1e-6)
    assert unlabeled.label_ids is None


@pytest.mark.parametrize('each_batch', [False, True])
@pytest.mark.parametrize('kind', [fd.DocumentDataset, fd.PackedDataset])
def test_metrics_written_for_the_stock_trainer_give_the_same(kind, each_batch, tmp_path):
    model = language_model()
    task = kind(texts(), 48).for_model(model)
    totals = Counter()

    def measure(found, compute_result=True):
        labels = found.label_ids[:, 1:]
        totals['error'] += int(abs(found.predictions[:, :-1] - labels)[labels != -100].sum())
        return dict(error=totals.pop('error')) if compute_result else {}

    options = dict(eval_dataset=dict(only=task), compute_metrics=measure,
                   preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1))
    ours = fd.HFTrainer(model, arguments(tmp_path, batch_eval_metrics=each_batch), **options)
    stock = tf.Trainer(model, arguments(tmp_path), task.collate, **options)
    assert ours.evaluate()['eval_only_error'] == stock.evaluate()['eval_only_error'] > 0


# Resuming

class Counted(fd.MaskedLMDataset):
    n_built = 0

    def data(self): return [self.corpus]

    def build(self, *positional):
        self.n_built += 1
        return super().build(*positional)


def checkpointed(folder, task=None, **changes):
    task = task or Counted(texts(22), 48, 'texts')  # six batches, so three updates an epoch
    usual = dict(save_strategy='steps', save_steps=1, gradient_accumulation_steps=2, num_train_epochs=3)
    return fd.HFTrainer(masked_model(), arguments(folder, **usual | changes), task)


@pytest.fixture(scope='module')
def whole_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp('whole')
    trainer = checkpointed(folder)
    trainer.train()
    return SimpleNamespace(folder=folder, weights=weights(trainer.model))


@pytest.mark.parametrize('step', [1, 3, 4, 8])
def test_a_resumed_run_is_exact_and_builds_no_earlier_batch(step, whole_run, tmp_path):
    trainer = checkpointed(tmp_path, save_strategy='no')
    trainer.train(f'{whole_run.folder}/checkpoint-{step}')
    torch.testing.assert_close(weights(trainer.model), whole_run.weights, rtol=0, atol=0)
    assert trainer.train_dataset.n_built == 2 * (9 - step)


@pytest.mark.parametrize('changes, message', [
    (dict(task=Counted(texts(22, seed=1), 48, 'texts')), 'other data'),
    (dict(per_device_train_batch_size=2), 'global_bs was 4 and is now 2'),
    (dict(gradient_accumulation_steps=1), 'gradient_accumulation_steps')])
def test_resuming_on_other_batches_is_refused(changes, message, whole_run, tmp_path):
    with pytest.raises(ValueError, match=message):
        checkpointed(tmp_path, **changes).train(f'{whole_run.folder}/checkpoint-4')


def test_a_stock_checkpoint_is_refused_with_a_remedy_that_works(tmp_path):
    stock_epochs(seeded_masks(), tmp_path, save_strategy='steps', save_steps=1, max_steps=1)
    with pytest.raises(ValueError, match='ignore_data_skip=True'): checkpointed(tmp_path).train(True)
    assert checkpointed(tmp_path, ignore_data_skip=True, max_steps=2).train(True).global_step == 2


def test_a_mix_whose_epochs_differ_in_length_loses_and_repeats_no_batch(tmp_path):
    task = fd.MixedDataset([fd.DocumentDataset(texts(n, n), 48) for n in (30, 50)], [1, 1], n=13)
    loader = fd.Loader(task, None, 60, shuffle=True, seed=42)
    epochs = [[x.tolist() for x, _ in loader] for _ in range(8)]
    assert len({len(epoch) for epoch in epochs[:4]}) > 1

    def batches(checkpoint=None):
        seen = []
        model = language_model()
        model.get_input_embeddings().register_forward_pre_hook(lambda _, x: seen.append(x[0].tolist()))
        args = arguments(tmp_path, num_train_epochs=4, save_strategy='steps', save_steps=17)
        fd.HFTrainer(model, args, task, max_tokens=60).train(checkpoint)
        return seen

    expected = sum(epochs, [])[:4 * len(epochs[0])]
    assert batches() == expected
    assert batches(f'{tmp_path}/checkpoint-17') == expected[17:] != []
    trainer = fd.HFTrainer(language_model(), arguments(tmp_path), max_tokens=60)
    task = task.with_seed(0)
    x, _ = everything(task)
    assert trainer.predict(task).label_ids[:, 1].tolist() == x[:, 1].tolist()


def test_a_peft_model_trains_its_adapters_on_packed_rows_and_resumes(tmp_path):
    def run(checkpoint=None):
        lora = peft.LoraConfig(task_type='CAUSAL_LM', lora_dropout=0.1)
        model = peft.get_peft_model(language_model('mistral'), lora)
        before = weights(model)
        args = arguments(tmp_path, save_strategy='steps', save_steps=4, activation_checkpointing=True)
        trainer = fd.HFTrainer(model, args, fd.PackedDataset(texts(), 48))
        trainer.train(checkpoint)
        return before, weights(model), trainer

    before, after, trainer = run()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if 'lora' in name}
    loss = trainer.evaluate(trainer.train_dataset)['eval_loss']
    assert loss == pytest.approx(documents_loss(trainer.model, texts()).item(), rel=1e-5)
    assert 4 < trainer.state.global_step < 8
    torch.testing.assert_close(run(f'{tmp_path}/checkpoint-4')[1], after, rtol=0, atol=0)


# Refusals

def test_what_cannot_be_right_is_refused_when_the_trainer_is_made(tmp_path):
    task = fd.PackedDataset(texts(), 48)
    args = arguments(tmp_path)
    with pytest.raises(ValueError, match='Group them by length'):
        fd.HFTrainer(language_model('bloom'), args, task)
    with pytest.raises(TypeError, match='dls.train_ds'): fd.HFTrainer(language_model(), args, [1, 2])
    with pytest.raises(TypeError, match='no data_collator'):
        fd.HFTrainer(language_model(), args, task, data_collator=task.collate)
    with pytest.raises(ValueError, match='has 2 outputs, and the data needs 3'):
        fd.HFTrainer(MODELS['tagging'](), args, TASKS['labeled']())


def test_without_transformers_only_the_trainer_asks_for_the_extra():
    python('''
import sys
sys.modules['fastai'] = sys.modules['transformers'] = None
from fastdata import HFModel
try: from fastdata import HFTrainer
except ImportError as error: assert 'hf extra' in str(error)
else: raise AssertionError
''')


# The stock routes

@pytest.mark.filterwarnings('ignore:No model is known')
@pytest.mark.parametrize('workers', [0, 1])
def test_packed_data_resumed_in_the_second_epoch_gives_each_document_once(workers, tmp_path):
    task = fd.PackedDataset(numbered(100), 16)
    step = len(task) // 4 + 3
    options = dict(save_strategy='steps', save_steps=step, dataloader_num_workers=workers)
    before = stock_epochs(task, tmp_path, max_steps=step, **options)
    after = stock_epochs(fd.PackedDataset(numbered(100), 16), tmp_path, True, **options)
    assert before[1] and after[1]
    assert sorted(row[0] for row in before[1] + after[1]) == list(range(4, 104))


@pytest.mark.parametrize('make', [seeded_mix, unseeded_mix, seeded_masks])
def test_the_stock_trainer_resumes_with_the_rows_of_its_epoch(make, tmp_path):
    options = dict(save_strategy='steps', save_steps=6)
    whole = stock_epochs(make(), tmp_path, **options)
    assert stock_epochs(make(), tmp_path, f'{tmp_path}/checkpoint-6', **options)[1] == whole[1][8:]


@pytest.mark.parametrize('make', [seeded_mix, unseeded_mix, seeded_masks])
def test_persistent_workers_of_the_stock_trainer_move_on(make, tmp_path):
    found = stock_epochs(make(), tmp_path, num_train_epochs=3, dataloader_num_workers=1,
                         dataloader_persistent_workers=True)
    expected = rows_by_epoch(make(), 3)
    assert [sorted(rows) for rows in found.values()] == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize('start', ['fork', 'spawn'])
def test_set_epoch_reaches_persistent_workers_but_not_a_copy(start):
    task = seeded_masks()
    copy = task.with_seed(0)
    loader = DataLoader(task, 16, num_workers=1, persistent_workers=True, multiprocessing_context=start)
    for epoch in 0, 3, 1:
        task.set_epoch(epoch)
        copy.set_epoch(9)
        assert listed(loader) == listed([everything(task)])


def test_persistent_workers_that_cannot_learn_the_epoch_are_refused():
    class Silent(SubsetRandomSampler):
        "It takes accelerate's `set_epoch` for itself, and never asks the dataset for its length"
        def set_epoch(self, epoch): pass

    loader = DataLoader(seeded_masks(), 4, sampler=Silent(range(16)), num_workers=1,
                        persistent_workers=True)
    with pytest.raises(ValueError, match='cannot learn the epoch'):
        list(prepare_data_loader(loader, num_processes=2, process_index=0))


@pytest.mark.parametrize('options', [{}, dict(num_workers=2), dict(num_workers=2, persistent_workers=True)])
def test_an_unseeded_mix_goes_on_under_a_resumed_stateful_loader(options):
    loader = StatefulDataLoader(unseeded_mix(), 4, **options)
    first = listed(loader)
    batches = iter(loader)
    begun = listed(islice(batches, 1))
    state = loader.state_dict()
    rest = listed(batches)
    resumed = StatefulDataLoader(unseeded_mix(), 4, **options)
    resumed.load_state_dict(state)
    assert listed(resumed) == rest
    assert len({str(first), str(begun + rest), str(listed(resumed))}) == 3


def test_a_stateful_loader_restores_the_epoch_unless_one_is_named():
    task = seeded_masks()
    task.set_epoch(1)
    loader = StatefulDataLoader(task, 4)
    batches = iter(loader)
    next(batches)
    middle = loader.state_dict()
    rest = listed(batches)
    end = loader.state_dict()
    resumed = StatefulDataLoader(seeded_masks(), 4)
    resumed.load_state_dict(middle)
    assert listed(resumed) == rest
    resumed.load_state_dict(end)
    for one in resumed, loader: one.dataset.set_epoch(2)
    assert listed(resumed) == listed(loader)


# Two ranks

@pytest.fixture(scope='module')
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp('ranks')
    subprocess.run([sys.executable, '-Wignore', trainers.__file__, folder], check=True, timeout=400)
    return [torch.load(folder / f'first-{rank}.pt') | dict(resumed=torch.load(folder / f'second-{rank}.pt'))
            for rank in (0, 1)]


def test_two_ranks_reach_the_weights_loss_and_predictions_of_one(ranks, tmp_path):
    alone = trainers.evenly_split(tmp_path, 1)
    for rank in ranks: torch.testing.assert_close(rank['even'], alone, rtol=1e-4, atol=1e-5)


def test_two_killed_ranks_resume_to_the_weights_of_an_unbroken_run(ranks):
    for rank in ranks: torch.testing.assert_close(rank['resumed'], rank['whole'], rtol=0, atol=0)


@pytest.mark.parametrize('name, make', [('seeded_mix', seeded_mix), ('unseeded_mix', unseeded_mix),
                                        ('seeded_masks', seeded_masks), ('persistent', seeded_masks)])
def test_two_ranks_of_the_stock_trainer_get_the_epochs_of_one(name, make, ranks):
    left, right = (rank[name] for rank in ranks)
    assert [sorted(left[epoch] + right[epoch]) for epoch in (0, 1)] == rows_by_epoch(make(), 2)
