"Packed documents must get the logits that they get alone, or the model must be refused"
import pickle
import random
import sys
from types import SimpleNamespace

import families
import peft
import pytest
import torch
import transformers as tf
from families import PACKABLE, UNPACKABLE, small
from helpers import everything
from torch.nn.functional import cross_entropy

import fastdata as fd
from fastdata.tasks.isolation import layout_for, shifts_labels

DOCUMENTS = [random.Random(n).choices(range(4, 64), k=n) for n in (19, 7, 3, 1, 14, 12, 9, 25, 5)]
TASK = fd.PackedDataset(fd.Corpus.from_seqs(DOCUMENTS), 32)
BATCH = everything(TASK)
HALF_ROUNDING = 0.05


def alone(model, ids): return model(input_ids=ids[None], use_cache=False).logits[0].float()


@torch.no_grad()
def worst_error(model, logits, reference=None):
    "The greatest relative error of any document's logits"
    x, _, doc_ids, _ = BATCH
    errors = []
    for ids, docs, found in zip(x, doc_ids, logits.reshape(*x.shape, -1).float()):
        for doc in docs[docs > 0].unique():
            expected = alone(reference or model, ids[docs == doc])
            errors.append((found[docs == doc] - expected).norm() / expected.norm())
    return float(max(errors))


@torch.no_grad()
def loss_alone(model):
    documents = [torch.tensor(ids) for ids in DOCUMENTS]
    logits = torch.cat([alone(model, ids)[:-1] for ids in documents])
    return cross_entropy(logits, torch.cat([ids[1:] for ids in documents]))


@pytest.mark.parametrize('dtype, rounding', [(torch.float32, 1e-5), (torch.bfloat16, HALF_ROUNDING)])
@pytest.mark.parametrize('family', PACKABLE)
def test_packed_documents_get_their_own_logits(family, dtype, rounding):
    model = small(family, dtype)
    assert worst_error(model, fd.HFModel(model, TASK)(*BATCH[:3])) < rounding


@pytest.mark.parametrize('family', PACKABLE)
def test_an_eager_models_own_loss_on_packed_rows_is_that_of_the_documents(family):
    model = small(family, attention='eager')
    keywords = TASK.for_model(model).as_dict(BATCH)
    assert keywords['input_ids'].shape == BATCH[0].shape
    torch.testing.assert_close(model(**keywords).loss, loss_alone(model))


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
@pytest.mark.parametrize('family', UNPACKABLE)
def test_a_model_that_cannot_keep_documents_apart_is_refused(family, dtype):
    with pytest.raises(ValueError, match='Group them by length'):
        fd.HFModel(small(family, dtype), TASK)


@pytest.mark.parametrize('family', UNPACKABLE)
def test_grouping_by_length_is_right_for_those_models(family):
    model = small(family)
    task = fd.DocumentDataset(TASK.corpus, 32)
    x, y = batch = everything(task)
    torch.testing.assert_close(task.loss_func(fd.HFModel(model, task)(x), y), loss_alone(model))
    torch.testing.assert_close(model(**task.for_model(model).as_dict(batch)).loss, loss_alone(model))


@pytest.mark.parametrize('family', [*UNPACKABLE, 'llama', 'mistral', 'llama4_text', 'roberta', 'mpt'])
def test_with_no_model_named_the_logits_and_the_loss_are_right(family):
    model = small(family)
    with pytest.warns(UserWarning, match='No model is known'): keywords = TASK.as_dict(BATCH)
    outputs = model(**keywords)
    loss = cross_entropy(outputs.logits.transpose(1, 2), keywords['shift_labels'])
    torch.testing.assert_close(loss, loss_alone(model))
    assert torch.isclose(outputs.loss, loss) == shifts_labels(model) == (family != 'bart')


def test_a_leak_far_below_rounding_is_found():
    model = small('jamba', torch.bfloat16)
    model.model.layers[0].mamba.out_proj.weight.data *= 1e-6
    with pytest.raises(ValueError, match='sees its neighbours'): layout_for(model, 32)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16, torch.float16])
def test_a_mask_has_the_models_dtype_even_after_that_changes(dtype):
    model = small('mpt')
    TASK.as_dict(BATCH, model=model)
    assert TASK.as_dict(BATCH, model=model.to(dtype))['attention_mask'].dtype == dtype


def test_a_named_layout_is_used_only_where_the_model_passes_with_it():
    assert 'attention_mask' in TASK.as_dict(BATCH, 'mask', small('llama'))
    assert 'attention_mask' not in TASK.as_dict(BATCH, 'mask', small('mistral'))
    assert 'attention_mask' in TASK.as_dict(BATCH, 'positions', small('mpt'))
    assert 'attention_mask' not in TASK.as_dict(BATCH, model=small('llama'))


@pytest.mark.parametrize('attention', ['mask', 'positions'])
@pytest.mark.parametrize('family', ['lfm2', 'roberta', 'mistral'])
def test_a_named_layout_with_no_model_is_right_for_models_that_it_would_fail(family, attention):
    model = small(family)
    named = fd.PackedDataset(TASK.corpus, 32, attention=attention)
    with pytest.warns(UserWarning, match='No model is known'):
        found = TASK.as_dict(BATCH, attention), named.as_dict(BATCH)
    for keywords in found: torch.testing.assert_close(model(**keywords).loss, loss_alone(model))


def test_a_model_that_a_wrapper_hides_from_the_probe_is_right_or_refused():
    model = small('lfm2')
    wrapped = torch.nn.DataParallel(model)
    assert worst_error(model, fd.HFModel(wrapped, TASK)(*BATCH[:3])) < 1e-5
    with pytest.raises(TypeError, match='before anything wraps it'): TASK.as_dict(BATCH, model=wrapped)


def test_llama_4_is_refused_rows_so_long_that_it_scales_attention_by_place():
    model = small('llama4_text', floor_scale=32)
    layout_for(model, 31)
    with pytest.raises(ValueError, match='at most 31 tokens'): layout_for(model, 32)


@pytest.mark.parametrize('width', [1, 2, 5, 8])
def test_the_probe_fits_a_model_with_few_positions(width):
    assert layout_for(small('gpt2', n_positions=width), width).kind == 'positions'


def test_the_probe_leaves_no_trace_and_runs_once():
    model = small('gpt2').train()
    model.transformer.h[0].eval()
    modes = [module.training for module in model.modules()]
    generator = torch.get_rng_state()
    with torch.inference_mode(): layout_for(model, 32)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(parameter.grad is None for parameter in model.parameters())
    model.register_forward_pre_hook(lambda *arguments: pytest.fail('It was probed again'))
    TASK.as_dict(BATCH, model=model)


def test_a_frozen_model_under_peft_is_probed():
    lora = peft.LoraConfig(task_type='CAUSAL_LM', init_lora_weights=False)
    model = peft.get_peft_model(small('mistral'), lora).eval()
    assert worst_error(model, fd.HFModel(model, TASK)(*BATCH[:3])) < 1e-5


def test_a_mix_keeps_its_models_layout_through_a_pickle():
    mix = fd.MixedDataset([TASK, TASK], [1, 1]).for_model(small('roberta'))
    copy = pickle.loads(pickle.dumps(mix))
    assert copy.collate([copy[0]])['position_ids'][0, 0] == 2


@pytest.fixture
def with_flash(monkeypatch):
    "Makes models that go through transformers' own flash dispatch, down to stand-in kernels"
    kernels = SimpleNamespace(flash_attn_func=families.flash_attn_func, flash_attn_with_kvcache=None,
                              flash_attn_varlen_func=families.flash_attn_varlen_func)
    monkeypatch.setitem(sys.modules, 'flash_attn_interface', kernels)

    def make(family, dtype=torch.bfloat16):
        model = small(family, dtype)
        model.config._attn_implementation = 'flash_attention_3'  # loading with it asks for a GPU
        return model
    return make


@pytest.mark.parametrize('family', ['llama', 'qwen3', 'mistral', 'gemma3_text', 'phi3', 'mixtral',
                                    'gpt2', 'gpt_neox', 'opt', 'roberta'])
def test_flash_attention_gets_lengths_and_isolates_a_batch_of_several_rows(family, with_flash):
    model = with_flash(family)
    keywords = TASK.as_dict(BATCH, model=model)
    assert len(keywords['input_ids']) > 1
    assert 'attention_mask' not in keywords
    assert worst_error(model, model(**keywords).logits, small(family, torch.bfloat16)) < HALF_ROUNDING


def test_positions_alone_do_leak_under_flash_attention(with_flash):
    model = with_flash('llama')
    logits = model(input_ids=BATCH[0], position_ids=BATCH[1].long(), use_cache=False).logits
    assert worst_error(model, logits) > 5 * HALF_ROUNDING
    assert worst_error(model, model(**TASK.as_dict(BATCH, 'positions', model)).logits) < HALF_ROUNDING


def test_flash_attention_with_float32_weights_is_probed_under_autocast(with_flash):
    assert layout_for(with_flash('llama', torch.float32), 32).kind == 'lengths'


def test_a_hybrid_whose_convolution_can_start_again_gets_one_row(with_flash, monkeypatch):
    monkeypatch.setattr(tf.models.lfm2.modeling_lfm2, 'causal_conv1d_fn', families.causal_conv1d_fn)
    model = with_flash('lfm2')
    keywords = TASK.as_dict(BATCH, model=model)
    assert keywords['input_ids'].shape == (1, BATCH[0].numel())
    assert model(**keywords).loss.item() == pytest.approx(loss_alone(model).item(), rel=0.01)
    logits = fd.HFModel(model, TASK)(*BATCH[:3])
    assert logits.shape[:2] == BATCH[0].shape
    assert worst_error(model, logits) < HALF_ROUNDING


@pytest.mark.models
@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
@pytest.mark.parametrize('name', ['HuggingFaceTB/SmolLM2-135M-Instruct', 'openai-community/gpt2'])
def test_rounding_does_not_get_a_pretrained_model_refused(name, dtype):
    model = tf.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    assert layout_for(model, 512).kind == 'positions'
