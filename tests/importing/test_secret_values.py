"""What counts as a secret in a file, and what only looks like one."""

import pytest

from topstitch.importing.changes.secret_filter import SecretFilter

RANDOM = "q7Zp2LmX9vB4nK8sT1wY"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", f"login('hf_{'a' * 34}')"),
        ("a.py", 'API_KEY = "hush-hush"'),
        ("a.py", 'password: str = "hunter"'),
        ("a.py", 'os.environ["HF_TOKEN"] = "hush"'),
        ("a.py", 'os.environ.setdefault("HF_TOKEN", "hush")'),
        ("a.py", 'Client(token="hush-0001")'),
        ("a.py", 'run(["serve", "--api-key", "hush"])'),
        ("a.py", f'KEY = "{RANDOM}"'),
        ("a.py", 'headers = {"Authorization": "Bearer hush-hush"}'),
        ("a.sh", "export SERVICE_TOKEN=hush"),
        ("a.sh", ': "${DB_PASSWORD:-hush}"'),
        ("a.sh", "serve --api-key hush"),
        ("a.sh", "export DB_PASSWORD='$ecr3tHush'"),
        ("a.py", 'PASSWORD = "$hush!9"'),
        ("a.sh", "git clone https://hush@example.test/a"),
        ("a.sh", "pip install -i https://me:hush@example.test/simple a"),
        ("a.sh", "wget 'https://example.test/m?sv=1&sig=hush%3D'"),
        ("a.sh", "curl -u me:hush https://example.test"),
        ("a.sh", "curl -H 'X-API-Key: hush' https://example.test"),
        ("a.sh", "docker login -u me -p hush example.test"),
        ("a.sh", "echo root:hush | chpasswd"),
        ("a.sh", "echo hush | docker login -u me --password-stdin"),
        ("a.sh", "mysql -uroot -phush"),
        ("a.sh", "export PASSWORD='hush and more'"),
        ("a.sh", f"curl -H 'Authorization: token {RANDOM}' https://example.test"),
        ("a.sh", f"aws configure set aws_secret_access_key {RANDOM}"),
        ("a.sh", f"wandb login {RANDOM}"),
        ("a.fish", f"set -gx HF_TOKEN {RANDOM}"),
        ("a.py", 'requests.get(url, auth=("me", "hush"))'),
        ("a.yaml", f"token: >-\n  {RANDOM}"),
        ("settings.xml", "<server><password>hush</password></server>"),
        ("redis.conf", "requirepass hush"),
        ("prod.env", "\ufeffDB_PASS=hush\r\n"),
        ("a.json", '{"auth": {"clientSecret": "hush"}}'),
        ("a.yaml", "- name: HF_TOKEN\n  value: hush"),
        ("a.yaml", "secret: super-secret-key"),
        ("a.yaml", "secret: hush-hush"),
        ("a.yaml", f"existingSecret: {RANDOM}"),
        ("a.yaml", "clientSecret: llm-app-secret"),
        ("a.env", "JWT_SECRET=llm-app-secret"),
        ("a.ini", "aws_secret_access_key = hush/hush"),
        ("auth.conf", "machine example.test login me password hush"),
        ("key.txt", "-----BEGIN RSA PRIVATE KEY-----\nhush\n"),
        ("shadow", f"me:$6$salt${RANDOM}:19000::::::"),
        ("a.bin", f"\0\0ghp_{RANDOM}\0"),
    ],
)
def test_a_secret_is_found(name, text):
    assert SecretFilter().in_file(f"/{name}", text.encode())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'eos_token = "</s>"; start_token = "think"; KEY = "hidden_states"'),
        ("a.py", "Client(api_key=api_key, token=self.hf_token, password=read())"),
        ("a.py", 'API_KEY = "VLLM_API_KEY"; api_key = "EMPTY"; ACCESS_TOKEN = "access_token"'),
        ("a.py", 'url = f"https://{user}:{password}@{host}/a?token={token}"'),
        ("a.py", '"""Pass --api-key first. Bearer authentication is then required."""'),
        ("a.py", 'if line == "-----BEGIN PRIVATE KEY-----": pass'),
        ("a.sh", 'export HF_TOKEN="$1" MAX_TOKENS=16384 HF_TOKEN_PATH=/run/a KEY=name'),
        ("a.sh", 'PASSWORD=$db_pass API_KEY="$apiKey" HF_TOKEN=$$HF_TOKEN_2 SECRET=$A$B'),
        ("a.sh", "git clone git@example.test:a; ssh://git@example.test/a"),
        ("a.sh", "serve --api-key ${KEY} --eos-token stop --hf-token <token>"),
        ("a.sh", 'echo "$KEY" | docker login --password-stdin; mysql -p"$A" --port 1'),
        ("a.sh", "PASSWORD='<your password>'\n# The signing key 3B4FE6ACC0B21F32"),
        ("settings.xml", "<password>${env.PASSWORD}</password>"),
        ("a.yaml", "secret: hf-token-secret\nhfTokenSecret: 'hf-token'"),
        ("a.yaml", "existingSecret: vllm-api-key\nimagePullSecret: registry-creds"),
        ("a.sh", "docker service create --secret hf_token llm"),
        ("vocab.json", '{"password": 123456, "secret": 654321}'),
    ],
)
def test_no_false_alarm(name, text):
    assert SecretFilter().in_file(f"/{name}", text.encode()) is None


def test_utf_16_is_read():
    assert SecretFilter().in_file("/a.env", "PASSWORD=hush".encode("utf-16"))
