# A Ray cluster for cooperbench on Google Cloud. sandboxes.md has the steps.
cluster_name: cooperbench
max_workers: 16
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1
  availability_zone: us-central1-a

auth:
  ssh_user: ubuntu

available_node_types:
  head:
    resources: {CPU: 0} # it holds the run's folder, and no agent's code runs beside that
    node_config:
      machineType: e2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 300 # for task images
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  worker:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      machineType: e2-highmem-16
      disks: *disks
      # Add `scheduling: [{preemptible: true}]` only where machines cost more than model calls:
      # the episodes on a machine that is taken away are paid for twice.
head_node_type: head

# Every node gets the same wheel. Make it with `python -m build --wheel`.
file_mounts:
  ~/wheel: ./dist

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y git python3-venv
  - sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # for --backend local
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install "$(ls ~/wheel/*.whl)[ray]" "ray[default]"
  - sudo ln -sf ~/venv/bin/ray ~/venv/bin/cooperbench /usr/local/bin/

head_setup_commands:
  - ~/venv/bin/pip install google-api-python-client cryptography

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
