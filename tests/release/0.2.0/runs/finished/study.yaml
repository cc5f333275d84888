# The study that repeats this run: cooperbench run --study FILE -n NEW_NAME
# It holds no key. Give keys as you did before, and fill in any "[key …]".
name: finished
setting: coop
repo: shop_task
features:
- 1
- 3
dataset_dir: sample
git: true
base_url: http://127.0.0.1:41033/v1
backend: local
model: gpt-4o
rule: standard
arms:
  coop: {}
