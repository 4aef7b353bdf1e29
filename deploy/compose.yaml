# A cluster that finds its members by the service's DNS name. See docs/operations.md.
services:
  limiterd:
    image: ${IMAGE:-limiterd}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BUILDER: ${BUILDER:-golang:1.26}
    deploy:
      replicas: 3
    environment:
      LIMITERD_JOIN: limiterd
      LIMITERD_EXPECT: "3"
      LIMITERD_RULES: /rules/rules.yaml
      LIMITERD_SECRET_FILE: /run/secrets/secret
      LIMITERD_TOKEN_FILE: /run/secrets/token
    volumes:
      # The folder, not the file: a mounted file would not follow an editor's save.
      - ${RULES_DIR:-../examples}:/rules:ro
      # Each replica takes a folder of its own in it.
      - data:/data
    secrets: [secret, token]
    ports:
      - 127.0.0.1::8080
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  data:

secrets:
  secret:
    file: ${SECRETS_DIR:-./secrets}/secret
  token:
    file: ${SECRETS_DIR:-./secrets}/token
