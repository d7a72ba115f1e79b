from stagent_jax.hosts import on_device  # noqa
