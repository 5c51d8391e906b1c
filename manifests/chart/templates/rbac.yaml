{{- define "sla-planner.rules" -}}
{{- $writes := not .Values.dryRun -}}
{{- $targets := dict
  "Deployment" "apps/deployments"
  "StatefulSet" "apps/statefulsets"
  "LeaderWorkerSet" "leaderworkerset.x-k8s.io/leaderworkersets"
  "DisaggregatedSet" "disaggregatedset.x-k8s.io/disaggregatedsetrolescalers"
  "DynamoGraphDeployment" "nvidia.com/dynamographdeploymentscalingadapters"
-}}
- apiGroups: [sla-planner.dev]
  resources: [slapolicies]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch{{ if and $writes .Values.rbac.podDeletionCost }}, patch{{ end }}]
# A StatefulSet reports a pod that a quota refused only in an Event.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
# To notice another autoscaler on the same workload.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
- apiGroups: [keda.sh]
  resources: [scaledobjects]
  verbs: [list, watch]
- apiGroups: [autoscaling.aibrix.ai]
  resources: [podautoscalers]
  verbs: [list, watch]
{{- range .Values.rbac.targets }}
{{- $resource := get $targets . }}
- apiGroups: [{{ dir $resource }}]
  resources: [{{ base $resource }}]
  verbs: [list, watch]
- apiGroups: [{{ dir $resource }}]
  resources: [{{ base $resource }}/scale]
  verbs: [get{{ if $writes }}, patch{{ end }}]
{{- end }}
{{- if has "DynamoGraphDeployment" .Values.rbac.targets }}
# A graph has no scale subresource, so one without an adapter is patched itself.
- apiGroups: [nvidia.com]
  resources: [dynamographdeployments]
  verbs: [list, watch{{ if $writes }}, patch{{ end }}]
{{- end }}
{{- if has "DisaggregatedSet" .Values.rbac.targets }}
- apiGroups: [disaggregatedset.x-k8s.io]
  resources: [disaggregatedsets]
  verbs: [list, watch{{ if $writes }}, patch{{ end }}]
{{- end }}
{{- if $writes }}
- apiGroups: [sla-planner.dev]
  resources: [slapolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "sla-planner.leaseRules" -}}
# RBAC cannot limit a create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "sla-planner.name" . }}
{{- range .Values.namespaces | default (list "") }}
{{- include "sla-planner.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "sla-planner.rules" $)) }}
{{- end }}
{{- if not .Values.dryRun }}
{{- $rules := include "sla-planner.leaseRules" $name }}
{{- include "sla-planner.grant" (dict "root" . "name" (print $name "-lease") "namespace" .Release.Namespace "rules" $rules) }}
{{- end }}
{{- end }}
