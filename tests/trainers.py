"""What the tests of trainers share. As a script, it runs them on two gloo ranks, kills those in
the second epoch, and resumes on two more."""
import gc
import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import transformers as tf
from families import small
from helpers import TOK, texts
from transformers import Trainer

import fastdata as fd


def arguments(folder, **changes):
    usual = dict(use_cpu=True, disable_tqdm=True, save_strategy='no', num_train_epochs=2,
                 per_device_train_batch_size=4, per_device_eval_batch_size=4, optim='sgd',
                 learning_rate=0.1, max_grad_norm=0, lr_scheduler_type='constant')
    return tf.TrainingArguments(str(folder), **usual | changes)


def language_model(family='llama', **changes):
    return small(family, vocab_size=TOK.vocab_size, num_hidden_layers=1, **changes)


def masked_model():
    torch.manual_seed(0)
    return tf.BertForMaskedLM(tf.BertConfig(vocab_size=TOK.vocab_size, hidden_size=8,
                                            num_hidden_layers=1, num_attention_heads=1,
                                            intermediate_size=8))


def weights(model): return {name: value.detach().clone() for name, value in model.named_parameters()}


def numbered(n, first=0):
    "Documents of 2 to 7 tokens, each of which repeats its own number"
    return fd.Corpus.from_seqs([[4 + first + i] * random.Random(i).randint(2, 7) for i in range(n)])


def seeded_mix():
    sources = [fd.DocumentDataset(numbered(40, first), 8) for first in (0, 40)]
    return fd.MixedDataset(sources, [1, 1], n=16, seed=0)


def unseeded_mix(): return seeded_mix().with_seed(None)
def seeded_masks(): return fd.MaskedLMDataset(texts(16), 48, 'texts', seed=0, mask_prob=0.5)


class Recording(Trainer):
    "The stock trainer, noting each epoch's rows. It skips the model, which plays no part."
    def training_step(self, model, inputs, num_items_in_batch=None):
        rows = [tuple(row[row > 0].tolist()) for row in inputs['input_ids']]
        self.epochs.setdefault(int(self.state.epoch), []).extend(rows)
        return torch.zeros(())


def stock_epochs(task, folder, checkpoint=None, **changes):
    "The rows that this rank is given in each epoch by the stock trainer"
    trainer = Recording(masked_model(), arguments(folder, **changes), task.collate, task)
    trainer.epochs = {}
    trainer.train(checkpoint)
    return trainer.epochs


def rows_by_epoch(task, n_epochs):
    "What each epoch should hold, sorted"
    epochs = []
    for epoch in range(n_epochs):
        task.set_epoch(epoch)
        x, *_ = task.batch(range(len(task)))
        epochs.append(sorted(tuple(row[row > 0].tolist()) for row in x))
    return epochs


def evenly_split(folder, n_ranks):
    "Updates of 12 rows on any number of ranks. The last of each epoch leaves a rank with filler."
    task = fd.DocumentDataset(texts(37), 48)
    args = arguments(folder, per_device_train_batch_size=6 // n_ranks, gradient_accumulation_steps=2)
    trainer = fd.HFTrainer(language_model(), args, task, task)
    trainer.train()
    found = trainer.predict(fd.DocumentDataset(texts(9, seed=1), 48))
    return dict(weights=weights(trainer.model), loss=trainer.evaluate()['eval_loss'],
                predictions=torch.tensor(found.predictions), labels=torch.tensor(found.label_ids))


class Stall(tf.TrainerCallback):
    "Waits to be killed, a step after the checkpoint in the second epoch"
    def __init__(self, stalled): self.stalled = stalled

    def on_step_end(self, args, state, control, **others):
        if state.global_step == args.save_steps + 1:
            assert 1 < state.epoch < 2
            self.stalled.release()
            time.sleep(300)


def budgeted(folder, checkpoint=None, callbacks=None):
    "A mix of packed rows under a budget, with accumulation, dropout and Adam"
    task = fd.MixedDataset([fd.PackedDataset(texts(n), 48) for n in (20, 60)], [1, 2], n=36)
    args = arguments(folder, num_train_epochs=3, gradient_accumulation_steps=2, optim='adamw_torch',
                     learning_rate=0.01, save_strategy='steps', save_steps=7)
    trainer = fd.HFTrainer(language_model('gpt2'), args, task, max_tokens=96, callbacks=callbacks)
    trainer.train(checkpoint)
    return weights(trainer.model)


def first_life(folder, rank, stalled):
    found = dict(even=evenly_split(folder, 2), whole=budgeted(folder / 'whole'))
    for make in seeded_mix, unseeded_mix, seeded_masks:
        found[make.__name__] = stock_epochs(make(), folder)
    found['persistent'] = stock_epochs(seeded_masks(), folder, dataloader_num_workers=1,
                                       dataloader_persistent_workers=True)
    torch.save(found, folder / f'first-{rank}.pt')
    budgeted(folder / 'killed', callbacks=[Stall(stalled)])


def second_life(folder, rank, stalled):
    torch.save(budgeted(folder / 'killed', checkpoint=True), folder / f'second-{rank}.pt')
    dist.barrier()


def as_rank(life, folder, rank, stalled):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE='2', LOCAL_WORLD_SIZE='2',
                      MASTER_ADDR='127.0.0.1', OMP_NUM_THREADS='1')
    dist.init_process_group('gloo', f'file://{folder}/{life.__name__}', rank=rank, world_size=2)
    life(folder, rank, stalled)


def main(folder):
    torch.set_num_threads(1)
    language_model()  # the ranks inherit its imports
    gc.freeze()
    context = multiprocessing.get_context('fork')
    stalled = context.Semaphore(0)
    for life in first_life, second_life:
        ranks = [context.Process(target=as_rank, args=(life, folder, rank, stalled)) for rank in (0, 1)]
        for process in ranks: process.start()
        n_stalled = 0
        while n_stalled < 2 and any(o.is_alive() for o in ranks) and not any(o.exitcode for o in ranks):
            n_stalled += stalled.acquire(timeout=0.1)
        for process in ranks:
            process.kill()
            process.join()
        expected = -9 if life is first_life else 0
        assert [process.exitcode for process in ranks] == [expected] * 2


if __name__ == '__main__': main(Path(sys.argv[1]))
