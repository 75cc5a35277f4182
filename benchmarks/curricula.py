"""Single-step, multi-step and random curricula, each given 40 million samples in all."""

from statistics import median

from batch import SECRETARY, output_folder, print_heading, print_row, share, train_all

SEEDS = range(5)
# A warm-up gets 10 million samples: at n = 10, or in nine stages whose mean n is 50.
SINGLE = ("curriculum=single_step", "iterations.warmup=10000", "iterations.final=3000")
MULTI = ("curriculum=multi_step", "iterations.warmup=2000", "iterations.final=3000")
CURRICULA = {
    "single-step, `curl`": ("mode=curl", *SINGLE),
    "multi-step, `curl`": ("mode=curl", *MULTI),
    "single-step, `fix_samp_curl`": ("mode=fix_samp_curl", *SINGLE),
    "multi-step, `fix_samp_curl`": ("mode=fix_samp_curl", *MULTI),
    "random threshold": ("mode=fix_samp_curl", "curriculum=random_threshold", "iterations.final=4000"),
    "none, `direct`": ("mode=direct", "iterations.final=4000"),
}


def main() -> None:
    root, experiments = output_folder(__doc__), (*SECRETARY, "okd_uniform")
    print_heading("Curriculum", *(f"`{name}`" for name in experiments))
    for label, settings in CURRICULA.items():
        cells = []
        for name in experiments:
            if label == "random threshold" and name not in SECRETARY:
                cells.append("")
                continue
            jobs = [(f"+experiment={name}", *settings, f"seed={k}", "log.diagnostics=false") for k in SEEDS]
            shares = [100 * share(summary) for summary in train_all(root, jobs)]
            cells.append(f"{median(shares):.0f} ({min(shares):.0f}–{max(shares):.0f})")
        print_row(label, *cells)


if __name__ == "__main__":
    main()
