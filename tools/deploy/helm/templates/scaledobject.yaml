{{- /*
The autoscaler multiplies the number of ready pods by the formula's result. With a backlog of 6,000,
1,000 for each replica and 2 pods, the result is 3, so 6 pods are wanted.

In an outage the backlog grows too, but new pods would start with closed circuits and call the
failing service. The `working` query then gives 0 and the formula 1, which keeps the fleet as it is.
The same happens if Prometheus sees no pod, and a fleet of none starts with a single pod.
A half-open circuit on an empty queue holds nothing up: it only lacks messages to close with.

KEDA scales to zero when the result is 0. The 0.01 keeps the result above 0 while there is any work.
*/}}
{{- with .Values.keda }}
{{- if .enabled }}
{{- $_ := required "keda.prometheus.metadata.serverAddress: give the URL of the Prometheus that scrapes the pods" .prometheus.metadata.serverAddress }}
{{- if not .backlog }}{{ fail "keda.backlog: give a KEDA trigger that counts the waiting messages" }}{{ end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}{{ fail "keda.minReplicas is more than keda.maxReplicas" }}{{ end }}
{{- $job := include "tripgate.job" $ }}
{{- $working := `count(up{JOB} == 1)
unless on () (
  (tripgate_circuit_state{JOB} > 0 unless (tripgate_circuit_state{JOB} == 2 and tripgate_idle{JOB} == 1))
  or tripgate_awaiting_health{JOB} == 1
  or tripgate_throttled{JOB} == 1
  or tripgate_inbox_down{JOB} == 1
  or tripgate_paused{JOB} == 1
  or max by (route) (tripgate_ready{JOB}) == 0
)
or vector(0)` }}
{{- $held := `sum(tripgate_messages_held{JOB} or tripgate_messages_kept{JOB}) or vector(0)` }}
{{- $triggers := list }}
{{- $counts := list }}
{{- range $i, $trigger := .backlog }}
{{- $counts = append $counts (printf "backlog%02d" $i) }}
{{- $triggers = append $triggers (merge (dict "name" (last $counts)) $trigger) }}
{{- end }}
{{- range $name, $query := dict "working" $working "held" $held }}
{{- $metadata := dict "query" (replace "JOB" $job $query) "threshold" "1" }}
{{- $triggers = append $triggers (merge (dict "type" "prometheus" "name" $name "metadata" $metadata) $.Values.keda.prometheus) }}
{{- end }}
{{- $backlog := join " + " $counts }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "tripgate.metadata" (list $ dict) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "tripgate.name" $ | toJson }}
    envSourceContainerName: tripgate
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  {{- range $key, $seconds := pick . "pollingInterval" "cooldownPeriod" }}
  {{ $key }}: {{ int $seconds }}
  {{- end }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson .behavior }}
    scalingModifiers:
      formula: "{{ $backlog }} + held == 0 ? 0.0 : (working == 0 ? 1.0 : 0.01 + ({{ $backlog }}) / (working * {{ int .backlogPerReplica }}))"
      target: "1"
      metricType: Value
  triggers:
    {{- range $triggers }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
