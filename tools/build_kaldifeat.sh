#!/usr/bin/env bash
# Compile kaldifeat against the torch of a Python environment, and install it there. Linux; takes minutes.
#
#     tools/build_kaldifeat.sh .venv/bin/python [JOBS]
#
# kaldifeat ships as source only. Left alone, its build downloads an old pybind11 and compiles as C++17,
# neither of which suits a recent torch.
set -euo pipefail

python=${1:?usage: tools/build_kaldifeat.sh PYTHON [JOBS]}
jobs=${2:-2}

if "$python" -c "import kaldifeat" 2>/dev/null; then
    echo "kaldifeat is already installed."
    exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m pip install --quiet setuptools wheel
"$python" -m pip download --quiet --no-deps --no-binary pybind11 --dest "$work" pybind11==3.0.1
tar -xzf "$work"/pybind11-3.0.1.tar.gz -C "$work"

# The CMake package of a CUDA build of torch demands the CUDA toolkit, which kaldifeat doesn't use.
# This one, found first, names the CPU libraries alone.
"$python" - >"$work/TorchConfig.cmake" <<'PYTHON'
import torch

root = torch.__path__[0]
libraries = ";".join(f"{root}/lib/lib{name}.so" for name in ("torch", "torch_cpu", "c10"))
print(f"""
include_directories(SYSTEM "{root}/include" "{root}/include/torch/csrc/api/include")
set(TORCH_LIBRARIES "{libraries}")
set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
""")
PYTHON

export KALDIFEAT_MAKE_ARGS="-j$jobs"
export KALDIFEAT_CMAKE_ARGS="-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_STANDARD=20 -DTorch_DIR=$work \
-DFETCHCONTENT_SOURCE_DIR_PYBIND11=$work/pybind11-3.0.1"
"$python" -m pip install --verbose --no-build-isolation --no-deps --no-cache-dir kaldifeat==1.24
"$python" -c "import kaldifeat"
