import pytest
import torch
import torch.distributed as dist
from reference_trainer import objectives
from reference_trainer.block import Memory
from reference_trainer.config import load
from reference_trainer.context_parallel import SequenceSplit
from reference_trainer.data import Batch, hash_words
from reference_trainer.flops import flops_per_sample
from reference_trainer.inputs import prepare
from reference_trainer.network import Network
from reference_trainer.parallelize import parallelize
from reference_trainer.tokenizer import Tokenizer
from reference_trainer.world import World
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.trainer.launch import EXPERIMENTS

WHOLE = SequenceSplit()


def configured(experiment, *overrides):
    return load([f"experiment={experiment}", "dataloader_train.data_root=/unused", *overrides])


def random_batch(config, caption="a red car"):
    data = config.dataloader_train
    torch.manual_seed(0)
    pixels = torch.randint(256, (2, 1, data.frames, data.height, data.width, 3), dtype=torch.uint8)
    return Batch(pixels, torch.tensor([hash_words(caption)]))


def pretrained(config):
    tokenizer = Tokenizer(config.model.config.patch)
    tokenizer.load_pretrained(config.model.pretrained)
    return tokenizer


def inputs(config, split=WHOLE):
    return prepare(config, pretrained(config), split, random_batch(config), range(1))


def seeded_model(config, split=WHOLE):
    torch.manual_seed(0)
    return objectives.build(config, split)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
@pytest.mark.parametrize("size", ["preset=small", "preset=h100", "model.config.chunks=4"])
def test_the_flop_count_is_torchs(experiment, size):
    config = configured(experiment, size)
    with torch.device("meta"):
        model, tokenizer = objectives.build(config, WHOLE), Tokenizer(config.model.config.patch)
        pixels, words = random_batch(config)
        latents = torch.empty(1, config.model.config.chunks, config.chunk_tokens, 64)
    # The fused kernels' formula includes the scores that they compute again, which is no model work.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        tokenizer(pixels.flatten(0, 2))
        noise = objectives.Noise(latents, latents[:, :, :1, :1])
        model(latents, objectives.Scene(latents, words), noise).backward()
    assert counter.get_total_flops() == flops_per_sample(config)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_loss_depends_on_the_hdmap_the_caption_and_the_pretrained_weights(experiment):
    config = configured(experiment)
    model, tokenizer, batch = seeded_model(config), pretrained(config), random_batch(config)

    def loss(batch):
        return model(*prepare(config, tokenizer, WHOLE, batch, range(1))).item()

    usual = loss(batch)
    assert loss(batch) == usual
    assert loss(random_batch(config, "snow at night")) != usual
    assert loss(Batch(torch.stack([batch.pixels[0], 255 - batch.pixels[1]]), batch.words)) != usual
    tokenizer.layer1[1].conv2.weight.neg_()
    assert loss(batch) != usual


def test_the_tokenizer_holds_the_published_weights():
    config = configured("causal_student")
    # ResNet-18's first layer learned filters far larger than any that initialisation draws.
    assert pretrained(config).conv1.weight.abs().max() > 5 * Tokenizer(8).conv1.weight.abs().max()


@pytest.mark.parametrize("causal", [True, False])
def test_only_a_bidirectional_network_sees_the_future(causal):
    config = configured("causal_student")
    clean, scene, noise = inputs(config)
    velocity = Network(config, causal, WHOLE)(clean.requires_grad_(), noise.time, scene)
    (gradient,) = torch.autograd.grad(velocity[:, 0].sum(), clean)
    assert gradient[:, 0].any()
    assert gradient[:, 1].any() != causal


def test_going_chunk_by_chunk_with_memory_equals_one_causal_pass():
    config = configured("self_forcing", "model.config.chunks=4")
    clean, scene, noise = inputs(config)
    network = Network(config, True, WHOLE)
    memories = [Memory() for _ in network.blocks]
    chunks = zip(clean.split(1, dim=1), noise.time.split(1, dim=1), strict=True)
    one_by_one = torch.cat([network(chunk, time, scene, memories, keep=True) for chunk, time in chunks], 1)
    torch.testing.assert_close(one_by_one, network(clean, noise.time, scene))


def test_context_parallel_ranks_hold_disjoint_shares_of_the_sequence():
    config = configured("causal_student")
    shares = [inputs(config, SequenceSplit(rank, 4))[0] for rank in range(4)]
    assert [share.shape[2] for share in shares] == [config.chunk_tokens // 4] * 4
    assert torch.equal(torch.cat(shares, dim=2), inputs(config)[0])


def test_fsdp_keeps_every_gradient_of_a_rollout_that_calls_each_block_many_times():
    config = configured("self_forcing")
    plain, sharded = seeded_model(config), seeded_model(config)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    world = World(0, 1, torch.device("cpu"), init_device_mesh("cpu", (1,)), WHOLE)
    parallelize(sharded, pretrained(config), config.trainer, world)
    for model in (plain, sharded):
        model(*inputs(config)).backward()
    for expected, found in zip(plain.parameters(), sharded.parameters(), strict=True):
        assert expected.grad.any()
        torch.testing.assert_close(found.grad.to_local(), expected.grad)
    dist.destroy_process_group()
