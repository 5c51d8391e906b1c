# A cluster-wide install without Helm. Set the two values marked below, here or in an overlay, then:
#   kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sla-planner
resources:
  - namespace.yaml
  - chart/crds/slapolicies.yaml
  - planner.yaml
images:
  - name: sla-planner
    newName: sla-planner # set this to the image that you built and pushed
configMapGenerator:
  - name: sla-planner
    literals:
      - PROMETHEUS_URL= # set this; any SLA_PLANNER_* option can go beside it
