import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from stagent_jax import load_pretrained, save_pretrained
from stagent_jax.model import MeshConfig, hf_blocks, make_mesh
from stagent_jax.model.sharding import placement
from tests.model.checkpoints import assert_same, fuse_experts, random_tensors, write

BLOCK_BYTES = 1000


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(hf_blocks, "BLOCK_BYTES", BLOCK_BYTES)


@pytest.fixture(params=["device", "mesh"])
def mesh(request):
    return make_mesh(MeshConfig(data=2, fsdp=2, expert=2)) if request.param == "mesh" else None


def stacked_experts(layers):
    """Bits of every kind, with -0 and a NaN among them. Blocks divide neither a layer nor a shard of one."""
    bits = np.random.default_rng(0).integers(2**16, size=(layers, 14, 16, 12), dtype=np.uint16)
    bits[0, 0, 0, :2] = 0x8000, 0x7FC1
    return bits


def put(bits, mesh):
    """The array on the devices, and the blocks that were read to make it."""
    like = jax.ShapeDtypeStruct(
        bits.shape, jnp.bfloat16, sharding=placement(mesh, "_ experts expert_width mlp")
    )
    asked = []

    def read(block):
        asked.append(block)
        return bits[np.ix_(*block)].view(jnp.bfloat16)

    return hf_blocks.to_devices(like, 2, read), asked


def test_each_value_is_read_once_in_a_small_block(mesh):
    bits = stacked_experts(3)
    array, asked = put(bits, mesh)
    assert_same(np.asarray(array).view(np.uint16), bits)
    sizes = [bits[np.ix_(*block)].nbytes for block in asked]
    assert sum(sizes) == bits.nbytes
    assert max(sizes) <= BLOCK_BYTES
    assert array.sharding == placement(mesh, "_ experts expert_width mlp") if mesh else not array.committed


def test_small_blocks_come_back_in_order_bit_for_bit(mesh):
    bits = stacked_experts(3)
    blocks = [values for _, values in hf_blocks.to_host(put(bits, mesh)[0], 2)]
    assert b"".join(values.tobytes() for values in blocks) == bits.tobytes()
    assert max(values.nbytes for values in blocks) <= BLOCK_BYTES


def test_more_layers_compile_no_more_programs(mesh, caplog):
    counts = []
    for layers in (2, 5):
        caplog.clear()
        with jax.log_compiles():
            list(hf_blocks.to_host(put(stacked_experts(layers), mesh)[0], 2))
        counts.append(sum(message.startswith("Compiling") for message in caplog.messages))
    assert 0 < counts[1] <= counts[0]


@pytest.mark.parametrize(("scan", "layout"), [(True, dict), (False, fuse_experts)])
def test_a_checkpoint_loads_and_exports_alike_in_small_blocks(tmp_path, monkeypatch, scan, layout):
    mesh = None if scan else make_mesh(MeshConfig(expert=2, tensor=2), jax.devices()[:4])
    source = write(tmp_path / "in", layout(random_tensors()))
    monkeypatch.setattr(hf_blocks, "BLOCK_BYTES", 400)  # Smaller than an expert, which is never cut.
    model, params = load_pretrained(source, mesh=mesh, scan=scan)
    for name, tree in {"devices": params, "host": jax.device_get(params)}.items():
        save_pretrained(model, tree, tmp_path / name)
        assert_same(safetensors.numpy.load_file(tmp_path / name / "model.safetensors"), random_tensors())
    monkeypatch.undo()
    assert_same(params, load_pretrained(source, scan=scan)[1])
