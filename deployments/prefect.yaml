# Train, tune and score on a work pool. `clickrank deploy` sets the variables and applies this.
name: clickrank
build: null
push: null
pull: []  # the code is the installed package

deployments:
  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.train.train
    work_pool: &pool
      name: "{{ $CLICKRANK_POOL }}"
    parameters: &configured
      config: "{{ $CLICKRANK_CONFIG }}"
      workdir: "{{ $CLICKRANK_WORKDIR }}"
    concurrency_limit: 1
    schedules:
      - cron: "{{ $CLICKRANK_CRON }}"
        timezone: "{{ $CLICKRANK_TIMEZONE }}"

  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.tune.tune
    work_pool: *pool
    parameters: *configured
    concurrency_limit: 1

  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.score.score
    work_pool: *pool
    parameters:
      model: "{{ $CLICKRANK_NAME }}"
      workdir: "{{ $CLICKRANK_WORKDIR }}"
