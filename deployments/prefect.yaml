# Train, tune and score on a work pool. `clickrank deploy` sets the variables and applies this.
name: clickrank
build: null
push: null
pull: []  # the code is the installed package

deployments:
  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.train.train
    paused: false  # `clickrank schedule` pauses deployments of the same names when it stops
    work_pool: &pool
      name: "{{ $CLICKRANK_POOL }}"
      job_variables:
        env:
          CLICKRANK_STARTED_IN: "{{ $CLICKRANK_STARTED_IN }}"
          CLICKRANK_REGISTRY: "{{ $CLICKRANK_REGISTRY }}"
    parameters: &configured
      config: "{{ $CLICKRANK_CONFIG }}"
      workdir: "{{ $CLICKRANK_WORKDIR }}"
    schedules:
      - cron: "{{ $CLICKRANK_CRON }}"
        timezone: "{{ $CLICKRANK_TIMEZONE }}"

  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.tune.tune
    paused: false
    work_pool: *pool
    parameters: *configured

  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.score.score
    paused: false
    work_pool: *pool
    parameters:
      model: "{{ $CLICKRANK_NAME }}"
      workdir: "{{ $CLICKRANK_WORKDIR }}"

  - name: "{{ $CLICKRANK_NAME }}"
    entrypoint: flows.monitor.monitor
    paused: false
    work_pool: *pool
    parameters:
      model: "{{ $CLICKRANK_NAME }}"
      workdir: "{{ $CLICKRANK_WORKDIR }}"
    schedules:
      - cron: "{{ $CLICKRANK_MONITOR_CRON }}"
