{{- define "tripgate.name" -}}
{{- /* Under a parent chart, .Chart.Name is the alias. */ -}}
{{- $suffix := ternary "" (print "-" (kebabcase .Chart.Name)) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default (print .Release.Name $suffix) -}}
{{- end -}}

{{- define "tripgate.serviceAccountName" -}}
{{- $account := .Values.serviceAccount -}}
{{- $account.name | default (ternary (include "tripgate.name" .) "default" $account.create) -}}
{{- end -}}

{{- define "tripgate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* An object's metadata, from (list $ LABELS [NAME]). The chart's own labels win over LABELS. */}}
{{- define "tripgate.metadata" -}}
{{- $root := first . -}}
{{- $own := include "tripgate.selector" $root | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
name: {{ slice . 2 | first | default (include "tripgate.name" $root) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ merge $own (index . 1 | default dict) | toJson }}
{{- end -}}

{{/* The PromQL matcher for this release's pods: a PodMonitor's job is NAMESPACE/NAME. */}}
{{- define "tripgate.job" -}}
job={{ printf "%s/%s" .Release.Namespace (include "tripgate.name" .) | quote }}
{{- end -}}
