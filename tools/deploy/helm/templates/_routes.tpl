{{/* The routes file, and the pod's settings that must agree with it. */}}

{{- define "tripgate.routesFile" -}}
{{- $config := .Values.config | required "config: give the routes file, as YAML or with --set-file config=FILE" -}}
{{- if kindIs "string" $config }}{{ $config }}{{ else }}{{ toYaml $config | println }}{{ end -}}
{{- end -}}

{{/* A mapping as JSON, with its keys as tripgate reads them: Max_Buffer is max-buffer. */}}
{{- define "tripgate.options" -}}
{{- $options := dict -}}
{{- range $key, $value := . }}{{ $_ := set $options (lower $key | replace "_" "-") $value }}{{ end -}}
{{- toJson $options -}}
{{- end -}}

{{/*
JSON that maps "config.routes.NAME" to the route's max-buffer and stop-timeout, its own or the top
level's. A max-buffer that neither gives is "". null and [] stand for tripgate's defaults.
*/}}
{{- define "tripgate.routes" -}}
{{- $file := include "tripgate.routesFile" . | fromYaml -}}
{{- with $file.Error }}{{ fail (print "config: " .) }}{{ end -}}
{{- $top := include "tripgate.options" $file | fromJson -}}
{{- $routes := dict -}}
{{- if not (hasKey $top "routes") -}}
  {{- $_ := set $routes "config" dict -}}
{{- else if and $top.routes (kindIs "map" $top.routes) -}}
  {{- range $name, $route := $top.routes -}}
    {{- if not (kindIs "map" $route) -}}
      {{- fail (printf "config.routes.%s: expected the route's settings" $name) -}}
    {{- end -}}
    {{- $_ := set $routes (print "config.routes." $name) (include "tripgate.options" $route | fromJson) -}}
  {{- end -}}
{{- else -}}
  {{- fail "config.routes: expected each route as NAME:, with no dash, and its settings below it" -}}
{{- end -}}
{{- range $where, $route := $routes -}}
  {{- $settings := dict "max-buffer" "" "stop-timeout" "30s" -}}
  {{- range $layer := list $top $route -}}
    {{- range $key, $default := dict "max-buffer" "256MiB" "stop-timeout" "30s" -}}
      {{- if hasKey $layer $key -}}
        {{- $value := index $layer $key -}}
        {{- $_ := set $settings $key (ternary $default $value (has (toJson $value) (list "null" "[]"))) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $routes $where $settings -}}
{{- end -}}
{{- toJson $routes -}}
{{- end -}}

{{/*
The --max-buffer of each route that has none in the file; empty if there is no such route.

The process itself gets 64 MiB of the memory limit, and 1 MiB for each route. Half of the rest is
for the routes' buffers. The other half is for what --max-buffer does not count, such as a body that
is built as JSON. So 512Mi and three routes leave (512 - 67) / 2 = 222 MiB; if one route asks for
100MiB, the other two get 61MiB each.
*/}}
{{- define "tripgate.maxBuffer" -}}
{{- $mib := 0x100000 -}}
{{- $limit := dig "limits" "memory" "" .Values.resources | required "resources.limits.memory is required, as --max-buffer follows from it" -}}
{{- $limitMib := div (include "tripgate.memoryBytes" (list "resources.limits.memory" $limit)) $mib -}}
{{- $routes := include "tripgate.routes" . | fromJson -}}
{{- $asked := 0 -}}
{{- $sharing := 0 -}}
{{- range $where, $route := $routes -}}
  {{- with get $route "max-buffer" -}}
    {{- $asked = include "tripgate.sizeBytes" (list (print $where ".max-buffer") .) | add $asked -}}
  {{- else -}}
    {{- $sharing = add1 $sharing -}}
  {{- end -}}
{{- end -}}
{{- $askedMib := divf $asked $mib | ceil | int64 -}}
{{- $processMib := add 64 (len $routes) -}}
{{- $neededMib := add $askedMib $sharing | mul 2 | add $processMib -}}
{{- if lt $limitMib $neededMib -}}
  {{- fail (printf "resources.limits.memory is %v, but %d route(s) whose max-buffer add up to %dMiB need %dMi: raise the limit, or lower max-buffer" $limit (len $routes) (add $askedMib $sharing) $neededMib) -}}
{{- end -}}
{{- if $sharing -}}
  {{- div (sub (div (sub $limitMib $processMib) 2) $askedMib) $sharing -}}MiB
{{- end -}}
{{- end -}}

{{/*
After --stop-timeout, tripgate needs a few seconds to close its links and call its webhooks. An app
is told to stop only then, within the same grace period.
*/}}
{{- define "tripgate.gracePeriod" -}}
{{- $longest := 0 -}}
{{- range $where, $route := include "tripgate.routes" . | fromJson -}}
  {{- $longest = include "tripgate.seconds" (list (print $where ".stop-timeout") (get $route "stop-timeout")) | max $longest -}}
{{- end -}}
{{- $least := add $longest 15 -}}
{{- $grace := .Values.terminationGracePeriodSeconds | default (add $least (ternary 0 15 (empty .Values.app))) | int64 -}}
{{- if lt $grace $least -}}
  {{- fail (printf "terminationGracePeriodSeconds is %d, but a stop-timeout of %ds needs %d" $grace $longest $least) -}}
{{- end -}}
{{- $grace -}}
{{- end -}}
