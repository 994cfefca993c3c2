route:
  receiver: on-call
  group_by: [alertname, namespace]
  group_wait: 1s
  group_interval: 30s

receivers:
  - name: on-call # Add your pager here. Until then, alerts show only in Alertmanager's own page.

# The authority's own alerts say more, so they silence Prometheus's backstops for the same thing.
inhibit_rules:
  - source_matchers: ['via!="prometheus"']
    target_matchers: ['via="prometheus"']
    equal: [alertname]
