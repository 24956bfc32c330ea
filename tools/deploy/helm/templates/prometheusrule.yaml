{{- if .Values.alerts.enabled }}
{{- /* Each metric gets this release's job, or every release would alert on the pods of all. */}}
{{- $rules := .Files.Get "alerts.yml" | fromYaml }}
{{- $groups := $rules.groups | required "the chart's alerts.yml must be a symbolic link to ../monitoring/alerts.yml" }}
{{- $scoped := printf "${1}{%s}" (include "tripgate.job" .) }}
{{- range $groups }}
{{- range .rules }}
{{- $expr := regexReplaceAll `\b(tripgate_\w+|nimbus_\w+_(?:state|total))\b` .expr $scoped }}
{{- $_ := set . "expr" (replace "}{" ", " $expr) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tripgate.metadata" (list . .Values.alerts.labels) | nindent 2 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
