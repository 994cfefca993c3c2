route:
  receiver: on-call
  group_by: [alertname, namespace] # So a node's own alert and Prometheus's backstop for it make one page.
  group_wait: 1s
  group_interval: 30s

receivers:
  - name: on-call # Add your pager here. Until then, alerts show only in Alertmanager's own page.
