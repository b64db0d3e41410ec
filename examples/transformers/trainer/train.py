"""A tiny GPT-2 learns to count, with Transformers' own Trainer, flags, logs and checkpoints."""

from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed

TOKENS = 64
LENGTH = 16


def counting(start: int) -> dict[str, list[int]]:
    tokens = [(start + offset) % TOKENS for offset in range(LENGTH)]
    return {"input_ids": tokens, "labels": tokens}


def main() -> None:
    (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    set_seed(arguments.seed)
    config = GPT2Config(
        vocab_size=TOKENS, n_positions=LENGTH, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    samples = [counting(start) for start in range(1024)]
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=samples)
    trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)


if __name__ == "__main__":
    main()
