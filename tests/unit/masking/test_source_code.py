"""Masking in source code, configuration files and command lines."""

import json

import pytest

from skillops.masking.masker import DEFAULT_MASKER, Masker
from skillops.masking.rules import MaskingRules
from tests.support.masking import kinds

LINES_WITHOUT_SECRETS = r"""
token = await f()
token = get_token(user)
token = tokens[0]
token = response.json()
token = oauth2_v2_b64(raw)
token = cache.get(key)||fresh
token = generate(a, b)+suffix
r2 = post(url); token = r2.text
tok2 = read(); token = tok2
token = &Token{}
token = ++count;
self.token: OAuth2Token | None = OAuth2Token.from_dict(token)
token = new_token
token = other
$password = Read-Host -AsSecureString
reset the password to something else, and send the password to user123
请把密码改成8位以上
scp a.txt deploy@web01.example.com:/srv/
self.token = token
self.password = password
password = request.form["password"]
password = getpass.getpass("Password: ")
api_key = os.environ["OPENAI_API_KEY"]
api_key = os.getenv("OPENAI_API_KEY", "")
secret = base64.b64decode(raw)
secret = lambda: 1
client = OpenAI(api_key=api_key)
connect(user=user, password=db_password, host=host)
login(password=settings.DB_PASSWORD)
def login(user: str, password: str, token: Optional[str] = None) -> Token:
def login(password: SecretStr | None = None, first_name: str = ""):
first_name: Optional[str]
first_name = Column(String(50))
password = CharField("Password", max_length=128)
if token == expected or password != typed or token is None:
if token == "if":
headers = {"Authorization": f"Bearer {token}"}
headers["Authorization"] = "Bearer " + token
url = f"postgres://{user}:{password}@{host}/db?token={token}"
url = "/login?token="+token+"&next=1"
log.info("token=%s password=%(password)s", token)
env = {"MYSQL_PWD": password}
cookies: RequestsCookieJar
:param password: user's choice
token: OAuth2Token
fields = ["password", "email"]
parser.add_argument("--password", "-p", help="the password")
const token = await getToken();
const token = req.headers.authorization?.split(" ")[1];
const apiKey = process.env.API_KEY;
let password = pw;
fetch(url, {headers: {Authorization: `Bearer ${token}`}, password: userPassword});
interface Login { password: string; token?: string; first_name: String }
token := r.Header.Get("X-Token")
token, err := jwt.Parse(raw)
cfg := Config{Password: password, Token: cfg.Token}
String token = new String(bytes);
private final String password = config.getPassword();
List<String> secrets = new ArrayList<>();
let token = Token::new(kind);
$token = $request->token;
TOKEN=$(cat ~/.token)
export API_KEY=$OPENAI_API_KEY
PASSWORD="${DB_PASSWORD}"
PWD=/home/app/shop
curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASSWORD" --token $TOKEN
mysql -u root -p shop
mysql -p$MYSQL_PWD shop && mkdir -p out
docker run --name mysql -p3306:3306 mongo -p 27017:27017
docker login --password-stdin registry --no-password host
usage: app [--password PASSWORD] [--token <token>]; use --token to sign in
password: ${DB_PASSWORD}
password: {{ vault_password }}
password: "{{ .Values.password | quote }}"
token: ${{ secrets.GITHUB_TOKEN }}
password: !Ref DbPassword
password = var.db_password
api_key: <your-api-key>
<password>${env.PASSWORD}</password>
UPDATE users SET password = :password WHERE token = ?
{"password": "${DB_PASSWORD}", "Authorization": "Bearer {{token}}", "PWD": "/srv/app"}
["password", "token", "email"]
["mysql", "-p", "shop"]
headers["authorization"] = "bearer " + self.token
my $cookies = $response->{headers};
client_secret: &client_secret
if password is self.unset or token is None:
info.tfa.password = password
cookies=cookies
split_cookies: bool=False
IMAGE_REL_ARM_TOKEN = 0x0005,
username: Required. The user of the tunnel
should_strip_auth("https://a.example/foo", "http://a.example/bar")
Unexpected token 'abc123' near the password base64 field; use a password 12-character long
curl -u bob -b jar.txt && openssl rsa -passin env:KEY_PASS
  --password    Password for the server
echo "$TOKEN" | docker login --password-stdin
{"full_name": "octocat/Hello-World", "address": "127.0.0.1", "addr": "db:5432"}
{"passport": "valid until 2030"}
""".strip().splitlines()

# «…» is what must be masked.
LINES_WITH_SECRETS = r"""
token = "«abc»"
密码改成 «Xy778899» 吧
您的密码已重置为：«Xy778899»
Please change my login password to «hunter22»
password: str = "«swordfish»"
const token: string = '«a1b2c3»';
var password string = "«hunter2»"
os.environ["API_KEY"] = "«abc123»"
password = os.getenv("DB_PASSWORD", "«hunter2»")
const key = process.env.API_KEY || "«abc123def»";
conn.setPassword("«swordfish»");
req.Header.Set("Authorization", "«Basic dXNlcjpwdw==»")
if password == "«hunter2»":
secret = r"«a.b»"
connect(user="bob", password="«get_token()»")
conn = connect("host=db password=«swordfish» user=app")
Login(user=bob, password=«hunter2»)
Server=db;Password=«secret»;Database=shop
user=admin, password=«secret», host=db
PASSWORD=«password»
POSTGRES_PASSWORD=«my_secret_password»
export DB_PASS=«john.doe»
SECRET_KEY=«django-insecure-a(b&c)d,e;f»
PASSWORD=«Ab(12)cd»
PASSWORD=«$uperman1»
password=«$2b$12$abcdefgh»
TOKEN=«hvs.CAESIJx9aB3kQ7»
password = «swordfish»
password = «hunter2»
token = «abc12»
api_key = «Xk93kd0Ls7q(prod)»
secret = «my.dog12», user = bob
token = «hvs.CAESIJx9aB3kQ7»
token = «++Zk3pQ9vT1xW7»
password = «john.doe1»
secret_key = «k3(x9)w^2!q»
token = response.json()["token"] or "x"; api_key = "«abc123»"
api_key = «xKqPzRvTbNmWdL»
password: «swordfish»
password: «password123»
password: `«hunter2»`
X-Api-Key: «abc123def»
{"password": "«$uperman»", "pwd": "«get(x)»", "token": "«self.token»"}
app --password «x» --verbose
app --password=«x» --api-key '«a b»' --db-password «swordfish» -token «abc»
app --pass «secret» --phone «5551234» --first-name «Mia» --address 10.0.0.1
curl -s -u admin:«hunter2» https://shop.example
curl --user 'admin:«a b»' -uadmin:«x»
mysql -h db -uroot -p«hunter2» shop
/usr/bin/mysqldump -p'«a b»' shop
os.system("mysql -p«hunter2» shop")
sshpass -p «hunter2» ssh -p 22 db
redis-cli -a «hunter2» ping
docker login -u bob -p «hunter2» registry
run(['app', '--password', '«x»'])
run(['curl', '-u', 'bob:«x»'])
db.password=«my.pass»
spring.datasource.password = «my_pass»
the password is «Tiger(99)»
log in with password=«ab&cd;e(f)1==» please, or (password=«hunter2»,user=bob)
password = '''«hunter2»'''
aws configure set aws_secret_access_key «wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»
ENV DB_PASSWORD «hunter2»
machine shop.example login bob password «hunter2»
CREATE USER bob WITH PASSWORD '«swordfish»';
CREATE USER 'bob'@'%' IDENTIFIED BY '«swordfish»';
<property name="password" value="«swordfish»"/>
{'name': 'DB_PASSWORD', 'value': '«swordfish»'}
app --password   «hunter2»
openssl pkcs12 -passin pass:«hunter2» -in a.p12
smbclient -U bob%«hunter2» //files
http -a bob:«hunter2» shop.example
curl -b "«sid=abc»" shop.example
htpasswd -bc users bob «swordfish»
echo «swordfish» | sudo -S ls; echo "bob:«x»" | chpasswd
echo '«swordfish»' | docker login -u bob --password-stdin
ConvertTo-SecureString "«swordfish»" -AsPlainText
requests.get(url, auth=("bob", "«swordfish»"))
{"certNo": "«军字第2001988号»", "passportNo": "«C01X00T47»", "full_name": "«LI/MIA»"}
["app", "--password", "«x»", "--token=«y»", "next"]
{"argv": ["/usr/bin/mysql", "-u", "root", "-p«hunter2»", "shop"]}
{"command": "curl", "args": ["-u", "bob:«x»"]}
[["Accept", "*/*"], ["Authorization", "«x»"], ["X-Api-Key", "«abc123»"]]
""".strip().splitlines()


def in_json(text):
    return json.dumps({"content": text})


@pytest.mark.parametrize("line", LINES_WITHOUT_SECRETS)
def test_code_is_left_as_it_is(line):
    assert DEFAULT_MASKER.text(line) == line
    assert DEFAULT_MASKER.json(in_json(line)) == in_json(line)


def test_a_whole_file_keeps_its_code_and_loses_its_literals():
    source = (
        "def login(password):\n    secret = word\n    return f(token=word, password=word)\n\nTOKEN = '%s'\n"
    )
    assert kinds(source % "abc") == source % "<secret>"
    assert kinds("- name: DB_PASSWORD\n  value: hunter2") == "- name: DB_PASSWORD\n  value: <secret>"
    assert kinds("password: |\n  hunter2\nuser: bob") == "password: |\n  <secret>\nuser: bob"
    assert kinds("[db]\npassword = my_dog\ntoken = abcdef") == "[db]\npassword = <secret>\ntoken = <secret>"


@pytest.mark.parametrize("line", LINES_WITH_SECRETS)
def test_values_are_masked_and_nothing_else(line):
    parts = line.replace("»", "«").split("«")
    plain_line = "".join(parts)
    masked, detections = DEFAULT_MASKER.apply(plain_line)
    assert [detection.value for detection in detections] == parts[1::2]
    assert DEFAULT_MASKER.text(masked) == masked
    assert DEFAULT_MASKER.json(in_json(plain_line)) == in_json(masked)


def test_a_projects_own_key_is_read_in_code_and_flags_too():
    masker = Masker(b"k", MaskingRules(keys=("plate",)))
    assert kinds("plate = row.plate; plate = read(x)", masker) == "plate = row.plate; plate = read(x)"
    assert kinds("plate=AB123 --plate CD456", masker) == "plate=<masked> --plate <masked>"


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("id", "certNo cert_no CertNum certificateNo idCardNo identityNo credentialNo sfzh zjhm 证件号码"),
        ("card", "bankCardNo cardNum bankNo acctNo accNo accountNo payeeAccount yhkh 收款账号"),
        ("phone", "mobileNo phoneNum telNo contactNumber purePhoneNumber sjhm lxdh"),
    ],
)
def test_the_usual_keys_of_chinese_apis(kind, names):
    for name in names.split():
        assert kinds(f'{{"{name}":"12345678"}}') == f'{{"{name}":"<{kind}>"}}'
        assert kinds(f"a=1&{name}=12345678") == f"a=1&{name}=<{kind}>"


@pytest.mark.parametrize(
    "unit",
    [
        "token=a ",
        "token = f(",
        "--password ",
        " -p",
        "pwd={",
        '"token",',
        "mysql -p'",
        "pwd=a,",
        "api_key a",
        "echo a|",
    ],
)
def test_a_long_run_of_code_hides_nothing(unit):
    """A quadratic algorithm would not finish."""
    assert "hunter2" not in DEFAULT_MASKER.text(unit * (20_000 // len(unit)) + "\n\npassword=hunter2")
