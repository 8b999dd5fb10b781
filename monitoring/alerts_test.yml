# promtool test rules monitoring/alerts_test.yml
# In each test device 0 or the tenant alice is in trouble, and the others only look like it.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a new failure alerts and old ones do not
    interval: 1m
    input_series:
      - {series: 'cualloc_out_of_memory_total{device="0", cause="limit"}', values: 0x9 1x20}
      - {series: 'cualloc_out_of_memory_total{device="1", cause="limit"}', values: 7x30}
      - {series: 'cualloc_out_of_memory_total{device="2", cause="limit"}', values: 7x9 0x20} # restarted
    alert_rule_test:
      - {alertname: CuallocOutOfMemory, eval_time: 9m}
      - alertname: CuallocOutOfMemory
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, device: "0", cause: limit}
            exp_annotations: {summary: "GPU 0 ran out of memory: limit"}
      - {alertname: CuallocOutOfMemory, eval_time: 16m}

  - name: the device alerts, also beside a tenant's refusals, and those alone do not
    interval: 1m
    input_series:
      - {series: 'cualloc_out_of_memory_total{device="0", cause="limit"}', values: 0+3x20}
      - {series: 'cualloc_no_room_total{device="0", cause="limit"}', values: 0x9 1x10}
      - {series: 'cualloc_out_of_memory_total{device="1", cause="limit"}', values: 0+3x20}
      - {series: 'cualloc_no_room_total{device="1", cause="limit"}', values: 0x20}
    alert_rule_test:
      - {alertname: CuallocOutOfMemory, eval_time: 9m}
      - alertname: CuallocOutOfMemory
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, device: "0", cause: limit}
            exp_annotations: {summary: "GPU 0 ran out of memory: limit"}
      - {alertname: CuallocOutOfMemory, eval_time: 16m}

  - name: a brief overflow alerts for a while, a buffer that stays for good, and idle host memory never
    interval: 1m
    input_series:
      - {series: 'cualloc_overflows_total{device="0"}', values: 0x9 4x30}
      - {series: 'cualloc_overflow_allocated_bytes{device="0"}', values: 0x24 512x15}
      - {series: 'cualloc_overflows_total{device="1"}', values: 7x40}
      - {series: 'cualloc_overflow_allocated_bytes{device="1"}', values: 0x40}
      - {series: 'cualloc_overflow_reserved_bytes{device="1"}', values: 4096x40}
    alert_rule_test:
      - {alertname: CuallocOverflow, eval_time: 9m}
      - alertname: CuallocOverflow
        eval_time: 10m
        exp_alerts: &overflowing
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "GPU 0 is full, and buffers overflow to the host's slower memory"}
      - {alertname: CuallocOverflow, eval_time: 16m}
      - {alertname: CuallocOverflow, eval_time: 38m, exp_alerts: *overflowing}

  - name: staying near the limit alerts and one spike does not
    interval: 1m
    input_series:
      - {series: 'cualloc_active_peak_bytes{device="0"}', values: 95x20}
      - {series: 'cualloc_active_peak_bytes{device="1"}', values: 85x8 99x3 85x10}
      - {series: 'cualloc_limit_bytes{device="0"}', values: 100x20}
      - {series: 'cualloc_limit_bytes{device="1"}', values: 100x20}
    alert_rule_test:
      - {alertname: CuallocNearLimit, eval_time: 9m}
      - alertname: CuallocNearLimit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "GPU 0 peaks at 95% of the allocator's limit"}

  - name: a neighbour alerts only if it is large and room is short
    interval: 1m
    input_series:
      - {series: 'cualloc_device_capacity_bytes{device="0"}', values: 8192x20}
      - {series: 'cualloc_outside_bytes{device="0"}', values: 4096x20}
      - {series: 'cualloc_active_peak_bytes{device="0"}', values: 4000x20}
      - {series: 'cualloc_device_capacity_bytes{device="1"}', values: 8192x20}
      - {series: 'cualloc_outside_bytes{device="1"}', values: 4096x20}
      - {series: 'cualloc_active_peak_bytes{device="1"}', values: 3000x20}
      - {series: 'cualloc_device_capacity_bytes{device="2"}', values: 8192x20}
      - {series: 'cualloc_outside_bytes{device="2"}', values: 500x20}
      - {series: 'cualloc_active_peak_bytes{device="2"}', values: 7500x20}
    alert_rule_test:
      - alertname: CuallocCrowdedOut
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "Others hold 4kiB of GPU 0, and the rest is nearly full"}

  - name: fragmentation counts both pools
    interval: 1m
    input_series:
      - {series: 'cualloc_inactive_split_bytes{device="0", pool="small"}', values: 10x20}
      - {series: 'cualloc_inactive_split_bytes{device="0", pool="large"}', values: 20x20}
      - {series: 'cualloc_inactive_split_bytes{device="1", pool="large"}', values: 20x20}
      - {series: 'cualloc_limit_bytes{device="0"}', values: 100x20}
      - {series: 'cualloc_limit_bytes{device="1"}', values: 100x20}
    alert_rule_test:
      - {alertname: CuallocFragmented, eval_time: 14m}
      - alertname: CuallocFragmented
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "30% of the limit on GPU 0 is idle and cannot be released"}

  - name: steady retries alert and a burst at the start does not
    interval: 1m
    input_series:
      - {series: 'cualloc_retries_total{device="0"}', values: 0+30x20}
      - {series: 'cualloc_retries_total{device="1"}', values: 0 500x20}
      - {series: 'cualloc_retries_total{device="2"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: CuallocThrashing, eval_time: 4m}
      - alertname: CuallocThrashing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "The cache on GPU 0 is released again and again"}

  - name: a stalled queue alerts and a busy one, an empty one or a tenant's does not
    interval: 1m
    input_series:
      - {series: 'cualloc_waiters{device="0"}', values: 3x10}
      - {series: 'cualloc_waits_total{device="0"}', values: 40x10}
      - {series: 'cualloc_waiters{device="1"}', values: 3x10}
      - {series: 'cualloc_waits_total{device="1"}', values: 40+5x10}
      - {series: 'cualloc_waiters{device="2"}', values: 0x10}
      - {series: 'cualloc_quota_waiters{device="0"}', values: 0x10}
      - {series: 'cualloc_quota_waiters{device="1"}', values: 0x10}
      - {series: 'cualloc_quota_waiters{device="2"}', values: 0x10}
      - {series: 'cualloc_waiters{device="3"}', values: 2x10}
      - {series: 'cualloc_quota_waiters{device="3"}', values: 2x10}
      - {series: 'cualloc_waits_total{device="3"}', values: 40x10}
      - {series: 'cualloc_waits_total{device="2"}', values: 40x10}
    alert_rule_test:
      - alertname: CuallocQueueStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, device: "0"}
            exp_annotations: {summary: "3 calls wait for memory on GPU 0, and none is served"}

  - name: steady growth alerts and loading a model or slow growth does not
    interval: 1m
    input_series:
      - {series: 'cualloc_allocated_bytes{device="0", pool="large"}', values: 1000+30x120}
      - {series: 'cualloc_allocated_bytes{device="1", pool="large"}', values: 10x70 9000x50}
      - {series: 'cualloc_allocated_bytes{device="2", pool="large"}', values: 1000+1x120}
      - {series: 'cualloc_limit_bytes{device="0"}', values: 10000x120}
      - {series: 'cualloc_limit_bytes{device="1"}', values: 10000x120}
      - {series: 'cualloc_limit_bytes{device="2"}', values: 10000x120}
    alert_rule_test:
      - {alertname: CuallocLeak, eval_time: 60m}
      - alertname: CuallocLeak
        eval_time: 95m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0"}
            exp_annotations: {summary: "Memory on GPU 0 keeps growing, and will reach the limit within 6 hours"}

  - name: a tenant that keeps being refused alerts by name, and one burst does not
    interval: 1m
    input_series:
      - {series: 'cualloc_quota_refusals_total{device="0", label="alice"}', values: 0+1x20}
      - {series: 'cualloc_quota_refusals_total{device="0", label="bob"}', values: 0x8 50x12}
      - {series: 'cualloc_quota_refusals_total{device="0", label="carol"}', values: 9x20}
    alert_rule_test:
      - {alertname: CuallocTenantRefused, eval_time: 9m}
      - alertname: CuallocTenantRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0", label: alice}
            exp_annotations: {summary: "The quota of alice on GPU 0 keeps refusing requests"}

  - name: a tenant that stays near its quota alerts, and a spike or a quota of 0 does not
    interval: 1m
    input_series:
      - {series: 'cualloc_quota_used_bytes{device="0", label="alice"}', values: 95x20}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="alice"}', values: 100x20}
      - {series: 'cualloc_quota_used_bytes{device="0", label="bob"}', values: 50x8 100x3 50x10}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="bob"}', values: 100x20}
      - {series: 'cualloc_quota_used_bytes{device="0", label="carol"}', values: 5x20}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="carol"}', values: 0x20}
    alert_rule_test:
      - {alertname: CuallocTenantNearQuota, eval_time: 9m}
      - alertname: CuallocTenantNearQuota
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0", label: alice}
            exp_annotations: {summary: "alice uses 95% of its quota on GPU 0"}

  - name: a tenant that would fill its quota in eight hours alerts after three, and loading a model or slow growth does not
    interval: 1m
    input_series:
      - {series: 'cualloc_quota_used_bytes{device="0", label="alice"}', values: 0+10x240}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="alice"}', values: 4800x240}
      - {series: 'cualloc_quota_used_bytes{device="0", label="bob"}', values: 10x170 4000x70}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="bob"}', values: 4800x240}
      - {series: 'cualloc_quota_used_bytes{device="0", label="carol"}', values: 1000+1x240}
      - {series: 'cualloc_quota_limit_bytes{device="0", label="carol"}', values: 4800x240}
    alert_rule_test:
      - {alertname: CuallocTenantLeak, eval_time: 170m}
      - alertname: CuallocTenantLeak
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, device: "0", label: alice}
            exp_annotations: {summary: "alice keeps growing on GPU 0, and will reach its quota within 6 hours"}
