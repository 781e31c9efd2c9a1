"""Names for addresses: ELF, the kernel, JIT maps and remapped text."""
