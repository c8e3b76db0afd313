"`as_dict`, judged by small transformers models: their loss must be ours"
import pytest
import torch
import transformers as tf
from helpers import TASKS, TOK, corpus, everything

import fastdata as fd

V = dict(vocab_size=TOK.vocab_size)
BERT = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, **V)


def gpt2(**o):
    return tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=16, n_layer=2, n_head=2, bos_token_id=2, eos_token_id=1, **V, **o))
def llama(**o): return tf.LlamaForCausalLM(tf.LlamaConfig(**BERT, **o))
def mlm(): return tf.BertForMaskedLM(tf.BertConfig(**BERT))
def t5(): return tf.T5ForConditionalGeneration(tf.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, **V))


MODELS = {'twin': gpt2, 'lm': gpt2, 'documents': llama, 'packed': llama, 'mixed packed': gpt2, 'masked': mlm,
          'masked texts': mlm, 'bert': lambda: tf.BertForPreTraining(tf.BertConfig(**BERT)), 't5': t5,
          'megatron t5': t5, 'pairs': t5, 'tagging': lambda: tf.BertForTokenClassification(tf.BertConfig(num_labels=2,
                                                                                                         **BERT)),
          'labeled': lambda: tf.BertForSequenceClassification(tf.BertConfig(num_labels=3, **BERT))}


@pytest.mark.parametrize('name', MODELS)
def test_p05_the_models_own_loss_is_ours_and_padding_changes_nothing(name):
    task, model = TASKS[name](), MODELS[name]().eval()
    task.seed = 0
    batch = everything(task)
    ours = task.loss_func(fd.HFModel(model, task)(*batch[:task.n_inp]), *batch[task.n_inp:])
    torch.testing.assert_close(model(**task.as_dict(batch)).loss, ours)
    narrow, wide = (model(**task.as_dict(task.batch([3], width))).loss for width in (None, task.width))
    torch.testing.assert_close(narrow, wide)


def test_joint_batches_drive_an_encoder_and_a_decoder():
    task, encoder, decoder = fd.JointLMDataset(corpus(), 24), mlm().eval(), gpt2().eval()
    batch = everything(task)
    views = task.as_dict(batch)
    first, second = encoder(**views['encoder']), decoder(**views['decoder'])
    torch.testing.assert_close(first.loss + second.loss, task.loss_func((first.logits, second.logits), *batch[3:]))


@pytest.mark.parametrize('attention', ['mask', 'positions'])
@pytest.mark.parametrize('engine', ['eager', 'sdpa'])
@pytest.mark.parametrize('make', [gpt2, llama])
def test_p04_changing_a_document_leaves_its_neighbours_logits_unmoved(make, engine, attention):
    model = make(attn_implementation=engine).eval()

    def logits(first, isolate=True):
        task = fd.PackedDataset(fd.Corpus.from_seqs([first, [8, 9]]), 6)
        keywords = task.as_dict(task.batch([0]), attention)
        return model(**keywords if isolate else dict(input_ids=keywords['input_ids'])).logits[0, 3:5]

    assert torch.equal(logits([5, 6, 7]), logits([1, 2, 3])) and not torch.equal(logits([5, 6, 7], False),
                                                                                 logits([1, 2, 3], False))
    torch.testing.assert_close(logits([5, 6, 7]), model(torch.tensor([[8, 9]])).logits[0])


@pytest.mark.parametrize('kind', ['Mistral', 'Gemma2'])
def test_a_packed_document_keeps_its_sliding_window(kind):
    config = getattr(tf, f'{kind}Config')(**BERT | dict(num_hidden_layers=2), num_key_value_heads=2, head_dim=8,
                                          sliding_window=4, initializer_range=0.5)
    model, task = getattr(tf, f'{kind}ForCausalLM')(config).eval(), fd.PackedDataset(corpus(9), 300)
    x, positions, doc_ids, _ = task.batch([0])
    logits = fd.HFModel(model, task)(x, positions, doc_ids)
    for doc in (doc_ids == o for o in (1, 2)):
        assert torch.allclose(logits[doc], model(input_ids=x[doc][None]).logits[0], atol=1e-3)


def test_the_mask_can_be_left_out_on_the_route_to_a_trainer():
    task = fd.lm_dls(['some text'] * 40, 32, pack=True, attention='positions').train_ds
    assert set(task.collate([task[0]])) == {'input_ids', 'position_ids', 'labels', 'shift_labels', 'use_cache'}
