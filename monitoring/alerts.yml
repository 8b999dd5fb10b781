# Alert rules for cualloc. docs/monitoring.md says what to do about each.
groups:
  - name: cualloc
    rules:
      # A tenant that its own quota refuses is no emergency, and has alerts of its own below.
      - alert: CuallocOutOfMemory
        expr: increase(cualloc_out_of_memory_total[5m]) > 0 unless increase(cualloc_no_room_total[5m]) == 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.device }} ran out of memory: {{ $labels.cause }}"

      - alert: CuallocOverflow
        expr: increase(cualloc_overflows_total[5m]) > 0 or cualloc_overflow_allocated_bytes > 0
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} is full, and buffers overflow to the host's slower memory"

      - alert: CuallocNearLimit
        expr: cualloc_active_peak_bytes / cualloc_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} peaks at {{ $value | humanizePercentage }} of the allocator's limit"

      - alert: CuallocCrowdedOut
        expr: |
          cualloc_outside_bytes >= cualloc_device_capacity_bytes / 4
          and cualloc_active_peak_bytes > 0.9 * (cualloc_device_capacity_bytes - cualloc_outside_bytes)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Others hold {{ $value | humanize1024 }}B of GPU {{ $labels.device }}, and the rest is nearly full"

      - alert: CuallocFragmented
        expr: sum without (pool) (cualloc_inactive_split_bytes) / cualloc_limit_bytes > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the limit on GPU {{ $labels.device }} is idle and cannot be released"

      - alert: CuallocThrashing
        expr: rate(cualloc_retries_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cache on GPU {{ $labels.device }} is released again and again"

      - alert: CuallocQueueStalled
        expr: cualloc_waiters - cualloc_quota_waiters > 0 and increase(cualloc_waits_total[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} calls wait for memory on GPU {{ $labels.device }}, and none is served"

      # The floor ignores what comes and goes with each step or request.
      - record: cualloc:allocated_bytes:min15m
        expr: min_over_time(sum without (pool) (cualloc_allocated_bytes)[15m:1m])

      # One rise, such as loading a model, holds this for 15 minutes only.
      - alert: CuallocLeak
        expr: |
          cualloc:allocated_bytes:min15m > cualloc:allocated_bytes:min15m offset 15m
          and cualloc:allocated_bytes:min15m
            + 24 * (cualloc:allocated_bytes:min15m - cualloc:allocated_bytes:min15m offset 15m) > cualloc_limit_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Memory on GPU {{ $labels.device }} keeps growing, and will reach the limit within 6 hours"

      # One refusal holds this for 5 minutes only.
      - alert: CuallocTenantRefused
        expr: increase(cualloc_quota_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The quota of {{ $labels.label }} on GPU {{ $labels.device }} keeps refusing requests"

      - alert: CuallocTenantNearQuota
        expr: cualloc_quota_used_bytes / (cualloc_quota_limit_bytes > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.label }} uses {{ $value | humanizePercentage }} of its quota on GPU {{ $labels.device }}"

      - record: cualloc:quota_used_bytes:min15m
        expr: min_over_time(cualloc_quota_used_bytes[15m])

      - alert: CuallocTenantLeak
        expr: |
          cualloc:quota_used_bytes:min15m > cualloc:quota_used_bytes:min15m offset 15m
          and cualloc:quota_used_bytes:min15m
            + 24 * (cualloc:quota_used_bytes:min15m - cualloc:quota_used_bytes:min15m offset 15m) > cualloc_quota_limit_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.label }} keeps growing on GPU {{ $labels.device }}, and will reach its quota within 6 hours"
