groups:
  - name: findings
    rules:
      - alert: HotSpot
        expr: gridmedian_hotspot_count{rank="1"}
        annotations:
          summary: "{{ $labels.key }} has a hot spot of {{ $value }} events."
      - alert: NewBehaviour
        expr: gridmedian_shift > 0.2
        annotations:
          summary: "{{ $labels.key }} has moved {{ $value | humanizePercentage }} of its readings."
