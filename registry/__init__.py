"""Operations: their signatures, deserializers, dumpers, shape rules and reference kernels."""
