# One night on a Ray cluster that lasts as long as the night: kubectl create -f infra/rayjob.yaml
#
# The volume holds the config and the output folder. The config must say `[ray] address = "auto"`,
# or disco starts a Ray of its own on the head, which has no GPU. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: disco-night-
spec:
  entrypoint: disco run /shared/disco.toml
  activeDeadlineSeconds: 21600  # also ends a night whose GPUs never come
  shutdownAfterJobFinishes: true
  submitterPodTemplate:  # KubeRay's default has the head's image, but not its pull secret
    spec:
      restartPolicy: Never
      imagePullSecrets: &registry
        - name: disco-registry  # needed only if the image is private
      containers:
        - name: submitter
          image: &image discomodel:0.3.0
          resources:
            requests: {cpu: 500m, memory: 200Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the token and gives it to every pod
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # leaves the head's cores to the driver, and to Spark if that is embedded
      template:
        spec:
          imagePullSecrets: *registry
          securityContext: &owner
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: head
              image: *image
              envFrom: &credentials
                - secretRef:
                    name: disco-credentials  # such as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD
                    optional: true
              resources:
                requests: {cpu: "8", memory: 32Gi}
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts: &mounts
                - name: shared
                  mountPath: /shared
          volumes: &volumes
            - name: shared
              persistentVolumeClaim:
                claimName: disco-shared  # ReadWriteMany, with working file locks
    workerGroupSpecs:
      - groupName: gpu
        # A fixed size, because training counts the GPUs once, when it starts.
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            imagePullSecrets: *registry
            securityContext: *owner
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources:
                  requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
                volumeMounts: *mounts
            volumes: *volumes
