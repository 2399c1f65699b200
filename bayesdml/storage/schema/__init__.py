"""The current format, a part to a module. Each `pack_*` gives a tree that its `unpack_*` reads.

The keys written here are the format, whatever the classes and fields are called. To change one,
raise `container.VERSION` and add a step to `upgrades`.
"""
