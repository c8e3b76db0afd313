"SmolLM2-135M-Instruct judges our batches of conversations"

import random
from copy import deepcopy

import datasets
import pytest
import torch
import transformers as tf
from torch.nn.functional import cross_entropy

import fastdata as fd

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings('ignore')]
NAME = 'HuggingFaceTB/SmolLM2-135M-Instruct'
THINGS = 'rivers trains bees clocks maps violins glaciers bridges kites owls lamps boats'.split()


@pytest.fixture(scope='module')
def model():
    return tf.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def exchange(thing):
    return [
        dict(role='user', content=f'Write a long essay on {thing}.'),
        dict(role='assistant', content=f'I like {thing}.'),
    ]


def conversation(*things):
    return dict(messages=[dict(role='system', content='Help.'), *(o for thing in things for o in exchange(thing))])


@torch.no_grad()
def losses(model, keywords):
    "The loss of each scored token, keyed by its conversation up to that token"
    ids = keywords['input_ids']
    targets = keywords['shift_labels'] if 'shift_labels' in keywords else keywords['labels'].roll(-1, 1)
    positions = keywords.get('position_ids', torch.arange(ids.shape[1]).expand_as(ids))
    inputs = {name: value for name, value in keywords.items() if name not in ('labels', 'shift_labels')}
    logits = model(**inputs | dict(use_cache=False)).logits
    return {
        (*ids[row, at - positions[row, at] : at + 1].tolist(), targets[row, at].item()): cross_entropy(
            logits[row, at], targets[row, at]
        ).item()
        for row, at in (targets != -100).nonzero()
    }


@pytest.mark.parametrize('pack', [False, True])
def test_each_scored_token_has_the_loss_that_it_has_on_trls_batches(tmp_path, model, pretrained, pack):
    import trl

    tok = pretrained(NAME)
    rng = random.Random(0)
    source = [conversation(thing, *rng.sample(THINGS, rng.randrange(3))) for thing in THINGS[:6]]
    args = trl.SFTConfig(
        tmp_path, assistant_only_loss=True, packing=pack, max_length=128, use_cpu=True, bf16=False, report_to=[]
    )
    trainer = trl.SFTTrainer(
        deepcopy(model), args, train_dataset=datasets.Dataset.from_list(source), processing_class=tok
    )
    theirs = losses(model, trainer.data_collator(list(trainer.train_dataset)))
    task = fd.chat_dls(source, tok, 128, pack=pack, valid=0).train_ds
    batch = task.batch(range(len(task)))
    ours = losses(model, task.as_dict(batch, model=model) if pack else task.as_dict(batch))
    assert (len(task) < len(source)) == pack and len(ours) > 40
    assert {tok.decode(key[-2:]) for key in theirs.keys() - ours.keys()} == {'<|im_end|>\n'}
    print(f'\n{len(ours)} scored tokens, largest difference {max(abs(ours[key] - theirs[key]) for key in ours):.1e}')
    assert ours == pytest.approx({key: theirs[key] for key in ours}, abs=1e-3)


def test_after_a_short_fine_tune_it_ends_its_turns(tmp_path, model, pretrained):
    tok = pretrained(NAME)
    model = deepcopy(model)
    dls = fd.chat_dls([conversation(thing) for thing in THINGS[:9]], tok, 96, pack=True, valid=0)

    def answers():
        for x, *_ in dls.test_dl([conversation(thing) for thing in THINGS[9:]], bs=1):
            written = model.eval().generate(x, attention_mask=torch.ones_like(x), max_new_tokens=12, do_sample=False)
            yield tok.decode(written[0, x.shape[1] :])

    before = list(answers())
    args = tf.TrainingArguments(
        tmp_path,
        max_steps=8,
        per_device_train_batch_size=1,
        learning_rate=2e-4,
        use_cpu=True,
        save_strategy='no',
        report_to=[],
        disable_tqdm=True,
    )
    fd.HFTrainer(model, args, train_dataset=dls.train_ds).train()
    after = list(answers())
    print(f'\nbefore: {before}\nafter: {after}')
    assert not any(text.endswith('<|im_end|>') for text in before)
    assert after == [f'I like {thing}.<|im_end|>' for thing in THINGS[9:]]
