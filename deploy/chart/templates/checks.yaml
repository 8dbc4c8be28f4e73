{{- /* What values.schema.json cannot say, or cannot say clearly. This renders nothing. */}}
{{- $images := dict "image" .Values.image }}
{{- if .Values.hosts.enabled }}{{ $_ := set $images "hosts.engine.image" .Values.hosts.engine.image }}{{ end }}
{{- range $key, $image := $images }}
  {{- if or (not (regexMatch ":[\\w.-]+$" $image)) (hasSuffix ":latest" $image) }}
    {{- fail (printf "%s is %q. Name an image with a digest, or with a tag other than latest, so that a restarted pod keeps its version" $key $image) }}
  {{- end }}
{{- end }}

{{- if gt (len .Release.Name) 47 }}
  {{- fail "the release's name may have 47 characters, since the objects are named after it" }}
{{- end }}

{{- range $key, $_ := include "warmline.fixed" . | fromYaml }}
  {{- if or (hasKey $.Values.config $key) (hasKey $.Values.hosts.config $key) }}
    {{- fail (printf "the chart sets %s, so leave it out of config and hosts.config" $key) }}
  {{- end }}
{{- end }}

{{- $names := list }}
{{- range (include "warmline.frontConfig" . | fromYaml).models }}
  {{- $names = append $names .name }}
  {{- if not (or .discovery .workers) }}
    {{- fail (printf "the model %s in config.models needs discovery or workers" .name) }}
  {{- end }}
{{- else }}
  {{- fail "there is nothing to serve. List your engines' Services in config.models, or set hosts.enabled" }}
{{- end }}

{{- if and .Values.valkey.enabled (dig "cluster" "valkey" "" .Values.config) }}
  {{- fail "config.cluster.valkey names a Valkey of your own, so set valkey.enabled to false" }}
{{- end }}

{{- if .Values.hosts.enabled }}
  {{- if not .Values.hosts.modelUrl }}{{ fail "hosts.modelUrl must be the URL of a GGUF file" }}{{ end }}
  {{- range .Values.hosts.engine.args }}
    {{- if has . (splitList " " "-m --model --host --port -np --parallel -c --ctx-size --slot-save-path --no-slots --api-key --api-key-file --api-prefix") }}
      {{- fail (printf "hosts.engine.args may not have %s. The chart sets the engine's model, address, slots and context, and its probe reads /slots" .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range .Values.autoscaling.models }}
  {{- if not (has .name $names) }}
    {{- fail (printf "autoscaling.models names %s, but the models are: %s" .name (join ", " $names)) }}
  {{- else if not (or .deployment (and $.Values.hosts.enabled (eq .name $.Values.hosts.model))) }}
    {{- fail (printf "autoscaling.models must name the deployment that serves %s" .name) }}
  {{- else if gt (int .min) (int .max) }}
    {{- fail (printf "autoscaling.models has a min above the max for %s" .name) }}
  {{- else if not (or $.Values.autoscaling.prometheusUrl $.Values.prometheus.enabled) }}
    {{- fail "autoscaling needs autoscaling.prometheusUrl, or prometheus.enabled" }}
  {{- end }}
{{- end }}
