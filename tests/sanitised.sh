#!/usr/bin/env bash
# Runs a command so that `engine=nvrtc` builds its kernels for the CPU with GCC's sanitisers.
export CXX='env -u LD_PRELOAD g++' CUDA_VISIBLE_DEVICES='' ASAN_OPTIONS=detect_leaks=0
export CXXFLAGS='-O0 -fsanitize=address,undefined,bounds-strict,float-cast-overflow -fno-sanitize-recover=all'
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" exec "$@"
