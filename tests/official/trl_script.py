"""Fine-tune on an export, and write down what TRL learnt from. Arguments: the model, the export."""

import json
import sys
from importlib import resources

import datasets
import trl

model, export = sys.argv[1:]
config = trl.SFTConfig(
    "trained",
    # SmolLM2's own template leaves out tools and their calls. This one has the same markers.
    chat_template_path=str(resources.files(trl) / "chat_templates/qwen2_5_training.jinja"),
    assistant_only_loss=True,
    max_length=None,
    max_steps=3,
    per_device_train_batch_size=1,
    learning_rate=1e-4,
    logging_steps=1,
    use_cpu=True,
    bf16=False,
    save_strategy="no",
    report_to="none",
)
rows = datasets.load_dataset("json", data_files=export, split="train")
trainer = trl.SFTTrainer(model, config, train_dataset=rows)
trainer.train()

decode = trainer.processing_class.decode
batches = [trainer.data_collator([row]) for row in trainer.train_dataset]
found = {
    "losses": [each["loss"] for each in trainer.state.log_history if "loss" in each],
    "seen": [decode(batch["input_ids"][0]) for batch in batches],
    "learnt": [decode(batch["input_ids"][batch["labels"] != -100]) for batch in batches],
}
with open("found.json", "w") as file:
    json.dump(found, file)
