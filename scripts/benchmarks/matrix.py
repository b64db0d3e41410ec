"""A dry run of 180 planned runs against one of 18."""

from scripts.benchmarks.toy import best_seconds, toy_project

SHAPES = [2, 4, 8, 16, 32, 64]


def main() -> None:
    with toy_project(experiments=30) as project:
        project.configure(gpus=SHAPES).run("stage")

        def dry_run(experiments: int) -> None:
            names = ",".join(f"E{number + 1}" for number in range(experiments))
            output = project.run("--dry-run", "--config", f"experiments={names}").output
            assert output.count("it has never run") == experiments * len(SHAPES)

        small, middle, large = best_seconds(*(lambda n=n: dry_run(n) for n in (3, 15, 30)), rounds=3)
    print(
        f"dry run of 18, 90 and 180 runs: {small:.2f}, {middle:.2f} and {large:.2f} s; "
        f"{large / small:.1f}x for ten times the runs (target: at most 10x)"
    )


if __name__ == "__main__":
    main()
