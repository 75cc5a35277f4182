#!/usr/bin/env bash
# Reproduces the paper. Run it again after an interruption: it skips what is finished and continues the rest.
set -euo pipefail

usage() {
  cat <<'TEXT'
usage: ./multirun.sh [OPTION...] [HYDRA_OVERRIDE...]
  --experiments A,B   default: all seven, and sp_classical_long for Fig. 4
  --seeds 0,1,2       default: 0
  --quick             much shorter runs, in which the curricula still learn
  --jobs N            default: one per core, on the CPU; with device=cuda, one
  --out FOLDER        default: outputs/paper, or outputs/paper-quick
TEXT
}

root=$(cd "$(dirname "$0")" && pwd)
experiments=okd_uniform,okd_2018011309,okd_20000308,sp_classical,sp_2018011309,sp_20000308,sp_19283746,sp_classical_long
seeds=0 jobs='' out='' quick='' overrides=()
while (($#)); do
  case $1 in
    --experiments) experiments=${2:?needs a value}; shift ;;
    --seeds) seeds=${2:?needs a value}; shift ;;
    --jobs) jobs=${2:?needs a value}; shift ;;
    --out) out=${2:?needs a value}; shift ;;
    --quick) quick=-quick ;;
    -h | --help) usage; exit ;;
    [!-]*=*) overrides+=("$1") ;;
    *) usage >&2; exit 2 ;;
  esac
  shift
done
# Many processes would fight over one GPU.
if [[ " ${overrides[*]-} " == *" device=cuda "* ]]; then jobs=${jobs:-1}; else export CUDA_VISIBLE_DEVICES=''; fi
jobs=${jobs:--1}
out=${out:-$root/outputs/paper$quick}

knapsack='' secretary='' long=''
for name in ${experiments//,/ }; do
  case $name in
    sp_classical_long) long=$name ;;
    *)
      [[ -f $root/conf/experiment/$name.yaml ]] || { echo "error: there is no experiment $name" >&2; exit 2; }
      if [[ $name == okd_* ]]; then knapsack+=,$name; else secretary+=,$name; fi
      ;;
  esac
done

if [[ -z ${PYTHON:-} ]]; then
  make -s -C "$root" venv
  PYTHON=$root/.venv/bin/python
fi

failed=0
sweep() {  # WARMUP_IF_QUICK FINAL_IF_QUICK OVERRIDE...
  local lengths=() status=0
  [[ -z $quick ]] || lengths=("iterations.warmup=$1" "iterations.final=$2")
  shift 2
  "$PYTHON" -m onlineco train -m "$@" "seed=$seeds" ${lengths[@]+"${lengths[@]}"} "hydra.sweep.dir='$out'" \
    hydra/launcher=joblib "hydra.launcher.n_jobs=$jobs" hydra.launcher.batch_size=1 \
    ${overrides[@]+"${overrides[@]}"} <&0 &
  # In the background, so that a signal to this script reaches the jobs at once.
  trap "kill $! 2>/dev/null; wait; exit 130" INT
  trap "kill $! 2>/dev/null; wait; exit 143" TERM
  wait $! || status=$?
  ((status < 128)) || exit $status
  ((status == 0)) || failed=1
}

[[ -z $knapsack ]] || sweep 10000 2500 "+experiment=${knapsack#,}" mode=curl,fix_samp_curl,direct,naive_samp
[[ -z $secretary ]] || sweep 500 1000 "+experiment=${secretary#,}" 'mode=glob(*)'
[[ -z $long ]] || sweep 500 4000 +experiment=sp_classical_long mode=direct
trap - INT TERM
"$PYTHON" -m onlineco report "$out"
exit $failed
