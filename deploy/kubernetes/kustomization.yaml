# kubectl apply --kustomize deploy/kubernetes     docs/deployment.md says what to change first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [run.yaml, serve.yaml]
images:
  - name: gridmedian
    newName: registry.example.com/gridmedian
    newTag: change-me
# The map's name holds a hash of the file, so a change of settings restarts the pods.
configMapGenerator:
  - name: gridmedian
    files: [gridmedian.toml]
