from experiments.fit import topology


def test_jax_still_has_the_private_hook_that_compiling_for_an_absent_tpu_needs(monkeypatch):
    hook = topology.tpu_custom_call
    monkeypatch.setattr(hook, "ir_version_override", hook.ir_version_override)
    monkeypatch.setattr(topology.os, "environ", {"TPU_LIBRARY_PATH": "libtpu.so"})
    topology.set_up_libtpu()
    assert isinstance(hook.ir_version_override(), int)
