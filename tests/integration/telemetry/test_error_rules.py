"""Classifying failures, by the built-in rules and by a project's own."""

import pytest

from skillops.telemetry import error_rules, failures
from tests.support.members import event

CODES = {
    "param": "INVALID_PARAM missing_argument ValidationError 400 422 -32602 参数错误 json.JSONDecodeError",
    "permission": "PERMISSION_DENIED 401 HTTP_403 AUTH_FAILED invalid_api_key TOKEN_EXPIRED SESSION_EXPIRED"
    " ExpiredTokenException INSUFFICIENT_SCOPE 权限不足 未登录",
    "business": "OUT_OF_STOCK ORDER_NOT_FOUND AUTHOR_NOT_FOUND COUPON_EXPIRED INSUFFICIENT_BALANCE"
    " 库存不足 订单不存在 余额不足 order_not_found outOfStock ERR_OUT_OF_STOCK ALREADY_PAID"
    " PAYMENT_METHOD_NOT_FOUND GIFT_CERTIFICATE_EXPIRED NO_SUCH_FLIGHT NOT_ELIGIBLE order.not_found"
    " ORDER.NOT_FOUND 404_ORDER_NOT_FOUND BOOKING_CONFLICT DUPLICATE_ORDER BIZ_1001",
    # The guard ignores business failures, so a runtime error must not be mistaken for one.
    "system": "TIMEOUT httpx.ConnectError 503 429 ECONNRESET SERVICE_UNAVAILABLE 请求超时 ModuleNotFoundError"
    " insufficient_quota RESOURCE_EXHAUSTED ENOTFOUND ClassNotFoundException 内存不足"
    " FileNotFoundError java.lang.NoSuchMethodError java.nio.file.NoSuchFileException"
    " FileAlreadyExistsException System.IO.DirectoryNotFoundException DllNotFoundException NoSuchKey"
    " KeyNotFoundException DuplicateKeyException jinja2.TemplateNotFound CertificateExpiredException"
    " CERT_HAS_EXPIRED CRL_HAS_EXPIRED ERR_TLS_CERT_ALTNAME_INVALID SEC_ERROR_EXPIRED_CERTIFICATE ENOENT"
    " EALREADY EAI_AGAIN Errno::ENOENT ERR_MODULE_NOT_FOUND ERR_STREAM_ALREADY_FINISHED ER_NO_SUCH_TABLE"
    " FILE_NOT_FOUND FILENOTFOUND model_not_found CONFIG_NOT_FOUND duplicate_key"
    " 文件不存在 表不存在 磁盘空间不足",
    "unknown": "E1007 4040 Exception requests.auth.Error"
    # A transport status or an exception type does not say whether the answer is a normal one.
    " 404 409 410 HTTP_404 http404 HTTP_404_NOT_FOUND 409_CONFLICT NOT_FOUND ALREADY_EXISTS CONFLICT NotFound"
    " StatusCode.NOT_FOUND codes.AlreadyExists not_found_error RESOURCE_NOT_FOUND 资源不存在 NotFoundError"
    " NoSuchElementException OrderNotFoundError OutOfStockException BizException gorm.ErrRecordNotFound"
    " *store.notFoundError ActiveRecord::RecordNotFound HttpClientErrorException$NotFound ConflictError",
}


@pytest.mark.parametrize("error_class", CODES)
def test_built_in_rules(error_class):
    codes = CODES[error_class].split()

    assert {code: failures.ErrorClassifier().classify(code, "") for code in codes} == dict.fromkeys(
        codes, error_class
    )


def test_with_a_generic_code_only_the_type_that_starts_the_message_counts():
    classify = failures.ErrorClassifier().classify

    assert classify("E1", "TimeoutError: after 3 s") == "system"
    assert classify("403", "TimeoutError: after 3 s") == "permission"
    assert classify("404 Not Found", "NotFoundError: no such order") == "unknown"
    assert classify("", "FileNotFoundError: rates.csv") == "system"
    assert classify("Out of stock", "StockError: none left") == "business"
    assert classify("", "the customer asked about a timeout") == "unknown"


def test_messages_that_differ_in_their_details_form_one_group():
    messages = ["Order A1001 not found", "Order #77 not found\nTraceback", "Order 'x y' not found"]

    assert {failures.error_group("", message) for message in messages} == {"Order … not found"}
    assert failures.error_group("", "订单A1001不存在") == "订单…不存在"
    assert failures.error_group("TIMEOUT", "") == "TIMEOUT"


def stored_classes(admin, trace_id, *failure_fields):
    """Send a failed call for each set of fields, and return the error class that each call got."""
    admin.send(
        *(
            event(n, at=n, trace_id=trace_id, status="failed", **fields)
            for n, fields in enumerate(failure_fields)
        )
    )
    return [call["error_class"] for call in admin.trace(trace_id)["calls"]]


def add_rule(admin, pattern, error_class):
    return admin.post("error-rules", {"pattern": pattern, "error_class": error_class})


def test_a_projects_rules_come_in_order_before_the_built_in_ones(admin, member, make_project):
    add_rule(admin, "E1007", "param")
    add_rule(admin, "e10*", "business")
    add_rule(admin, "PAYMENT_TIMEOUT", "business")
    add_rule(admin, "*风控*", "permission")
    failure_fields = [
        {"error_code": code} for code in ("e1007", "E1001", "XE1001", "PAYMENT_TIMEOUT", "TIMEOUT")
    ]
    failure_fields += [{"error": "被风控拦截"}, {"error_code": "E1007", "error_class": "system"}]

    error_classes = stored_classes(admin, "t1", *failure_fields)

    assert error_classes == ["param", "business", "unknown", "business", "system", "permission", "system"]
    assert stored_classes(member("admin", "outsider", make_project()), "t1", failure_fields[0]) == ["unknown"]


def test_a_status_or_an_exception_type_is_business_when_the_sender_or_a_rule_says_so(admin):
    add_rule(admin, "OrderNotFoundError", "business")
    failure_fields = [{"error_code": "OrderNotFoundError"}, {"error_code": "404", "error_class": "business"}]

    assert stored_classes(admin, "t1", *failure_fields, {"error_code": "404"}) == [
        "business",
        "business",
        "unknown",
    ]


def test_a_rule_can_be_changed_and_removed(admin):
    first, second = add_rule(admin, "E1*", "param").json(), add_rule(admin, "E*", "system").json()
    add_rule(admin, " e1* ", "business")

    assert admin.get("error-rules")["results"] == [first | {"error_class": "business"}, second]
    assert admin.api.delete(f"/api/v1/error-rules/{first['id']}").status_code == 204
    assert stored_classes(admin, "t1", {"error_code": "E1"}) == ["system"]
    for missing_id in (first["id"], 10**30):
        assert admin.api.delete(f"/api/v1/error-rules/{missing_id}").status_code == 404


def test_a_bad_rule_is_refused(admin, monkeypatch):
    for pattern, error_class in [("", "param"), ("x" * 201, "param"), ("a\0", "param"), ("E1", "unknown")]:
        assert add_rule(admin, pattern, error_class).status_code == 400
    monkeypatch.setattr(error_rules, "MAX_RULES", 1)

    assert [add_rule(admin, pattern, "param").status_code for pattern in ("a", "b", "a")] == [200, 409, 200]


def test_no_pattern_can_break_trace_assembly(admin):
    for pattern in ("[", "[z-a]", "(\\", "*a" * 90 + "b"):
        assert add_rule(admin, pattern, "param").status_code == 200

    assert stored_classes(admin, "t1", {"error": "a" * 5000}) == ["unknown"]
