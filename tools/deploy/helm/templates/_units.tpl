{{/*
Sizes and durations, which the chart has to add up. Each takes (list WHERE VALUE), gives a whole
number, and names WHERE if it cannot read the value. tripgate's own grammar is in src/base/units.c.
*/}}

{{/* Adds up the terms of a text such as 1h30m. UNITS, the third item, maps patterns to scales. */}}
{{- define "tripgate.quantity" -}}
{{- $text := index . 1 | toString | replace "_" "" | trim -}}
{{- $term := `[0-9]*\.?[0-9]+(e\+?[0-9]+)?\s*[^0-9.]*` -}}
{{- $problem := printf "%s: cannot read %q: give %s" (first .) $text (last .) -}}
{{- if not (regexMatch (printf "^(%s)+$" $term) $text) }}{{ fail $problem }}{{ end -}}
{{- $sum := 0.0 -}}
{{- range $each := regexFindAll $term $text -1 -}}
  {{- $number := regexFind `^[0-9.]+(e\+?[0-9]+)?` $each -}}
  {{- $scale := 0 -}}
  {{- range $pattern, $value := index $ 2 -}}
    {{- if trimPrefix $number $each | trim | regexMatch (printf "^(%s)$" $pattern) -}}
      {{- $scale = $value -}}
    {{- end -}}
  {{- end -}}
  {{- if not $scale }}{{ fail $problem }}{{ end -}}
  {{- $sum = mulf $number $scale | addf $sum -}}
{{- end -}}
{{- ceil $sum | int64 -}}
{{- end -}}

{{/* A Kubernetes quantity, in which M is a million. */}}
{{- define "tripgate.memoryBytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12
      "Ki" 0x400 "Mi" 0x100000 "Gi" 0x40000000 "Ti" 0x10000000000 -}}
{{- include "tripgate.quantity" (concat . (list $units "a quantity such as 512Mi or 2Gi")) -}}
{{- end -}}

{{/* A size of tripgate's, in which M is a MiB. */}}
{{- define "tripgate.sizeBytes" -}}
{{- $units := dict "(?i)|b|bytes?" 1 "(?i)kb" 1e3 "(?i)mb" 1e6 "(?i)gb" 1e9
      "(?i)k(ib?)?" 0x400 "(?i)m(ib?)?" 0x100000 "(?i)g(ib?)?" 0x40000000 -}}
{{- include "tripgate.quantity" (concat . (list $units "a size such as 64MiB")) -}}
{{- end -}}

{{/* A duration of tripgate's, rounded up. */}}
{{- define "tripgate.seconds" -}}
{{- $units := dict "(?i)d|days?" 86400 "(?i)h|hr|hours?" 3600 "(?i)m|mins?|minutes?" 60
      "(?i)s|secs?|seconds?" 1 "(?i)ms|msec|milliseconds?" 1e-3 "(?i)us|µs|usec" 1e-6 "(?i)ns" 1e-9 -}}
{{- $text := last . | toString | trim -}}
{{- $text = regexReplaceAll `^0$` $text "0s" -}}
{{- $text = regexReplaceAll `^(\d+)\.(\d+:)` $text "${1}d${2}" -}}
{{- $text = regexReplaceAll `(\d+):(\d+):([\d.]+)$` $text "${1}h${2}m${3}s" -}}
{{- include "tripgate.quantity" (list (first .) $text $units "a duration such as 90s or 1h30m") -}}
{{- end -}}
