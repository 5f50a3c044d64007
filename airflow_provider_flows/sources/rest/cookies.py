"""Signs in for a session cookie, as a browser does. The session's `Cookie` header is shared as any other token is."""

import math
import re
import time
from collections.abc import Mapping
from html.parser import HTMLParser
from http.cookiejar import Cookie
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from requests import PreparedRequest, Response

from airflow_provider_flows.http.deadlines import Deadline
from airflow_provider_flows.http.redirects import is_within, origin_of, redirected, resolve_url
from airflow_provider_flows.http.retry import RequestRefused
from airflow_provider_flows.http.throttling import is_throttled
from airflow_provider_flows.http.transport import new_request
from airflow_provider_flows.sources.rest.custom_auth import RequestsAuth
from airflow_provider_flows.sources.rest.logins import CHECK_THE_LOGIN, Grant, PasswordLogin

# The header in which each kind of CSRF cookie is repeated: Django's, and that of Laravel, Spring and Angular.
_CSRF_HEADERS = {"csrftoken": "X-CSRFToken", "XSRF-TOKEN": "X-XSRF-TOKEN"}
_SIGN_IN_PATH = re.compile(r"/(log|sign)[-_]?(in|on)(\.\w+)?/?$", re.IGNORECASE)
# A shorter cookie is a preference, such as a language, and masking it would mask ordinary text.
_SHORTEST_SESSION_ID = 12

Jar = dict[str, Cookie]


class _SignInForm(NamedTuple):
    action: str
    hidden: dict[str, str]


class CookieLogin(PasswordLogin):
    """A form is fetched before it is posted, for its CSRF token. JSON is posted at once, and again if it lacked one."""

    def fetch(self, refresh_token: str) -> Grant:
        deadline = self._deadline()
        jar: Jar = {}
        response = None
        if not self._as_form:
            response = self._browse(self._request(self._fields, as_form=False), jar, deadline)
            if self._is_signed_in(response, jar) or response.status_code in (401, 429, 502, 503, 504):
                return self._session(response, jar)

        page_request = new_request("GET", self.url, {**self._headers, "Accept": "text/html, */*"})
        page = self._browse(page_request, jar, deadline)
        form = _sign_in_form(page)
        if form and self._settings.extras.auth_format != "json":
            url = resolve_url(page.url, form.action)
            request = self._request({**form.hidden, **self._fields}, as_form=True, url=url)
        elif response is None or jar.keys() & _CSRF_HEADERS:
            request = self._request(self._fields, as_form=self._as_form)
        else:
            return self._session(response, jar)
        return self._session(self._browse(request, jar, deadline), jar)

    def is_refusal(self, response: Response) -> bool:
        """Without a session, Django REST Framework answers 403, and most sites lead to their sign-in page."""
        if response.is_redirect:
            return self._is_sign_in_url(resolve_url(response.url, response.headers["Location"]))
        if response.status_code in (401, 403):
            return not is_throttled(response)
        return response.status_code == 200 and _sign_in_form(response) is not None

    def token_after(self, token: str, response: Response) -> str:
        changed = cookies_of(response)
        return cookie_header(parse_cookies(token) | changed) if changed else token

    def secrets_in(self, token: str) -> list[str]:
        return [token, *(value for value in parse_cookies(token).values() if len(value) >= _SHORTEST_SESSION_ID)]

    def _browse(self, request: PreparedRequest, jar: Jar, deadline: Deadline) -> Response:
        """Send the request and follow its redirects, within the login's origin, gathering their cookies."""
        history: list[Response] = []
        while len(history) <= self._settings.extras.max_redirects and is_within(str(request.url), origin_of(self.url)):
            response = self._transport.exchange(session_auth(_token(jar))(request.copy()), login_deadline=deadline)
            response.history = history.copy()
            jar.update({cookie.name: cookie for cookie in response.cookies})
            for secret in self.secrets_in(_token(jar))[1:]:
                self._secrets.add_recent(secret)
            if not response.is_redirect:
                return response
            history.append(response)
            request = redirected(request, response)
            if response.status_code not in (307, 308):
                request = new_request("GET", str(request.url), self._headers)
        if history and _session_cookies(jar) and request.method == "GET":
            return history[-1]  # The page that a session opens with may be anywhere, and is not needed.
        raise self._redirect_error(request)

    def _is_sign_in_url(self, url: str) -> bool:
        path = urlsplit(url).path
        return path.rstrip("/") == urlsplit(self.url).path.rstrip("/") or bool(_SIGN_IN_PATH.search(path))

    def _was_redirected(self, response: Response) -> bool:
        return any(hop.status_code not in (307, 308) for hop in response.history)

    def _is_signed_in(self, response: Response, jar: Jar) -> bool:
        """The page after a redirect need not exist, and Django's default one does not."""
        if self._was_redirected(response):
            accepted = response.status_code != 401 and not self._is_sign_in_url(response.url)
        else:
            accepted = response.ok
        return accepted and _sign_in_form(response) is None and bool(_session_cookies(jar))

    def _session(self, response: Response, jar: Jar) -> Grant:
        if self._is_signed_in(response, jar):
            left = max((cookie.expires or math.inf) - time.time() for cookie in _session_cookies(jar))
            return Grant(_token(jar), left if left > 0 else math.inf)
        asked = self._transport.describe([*response.history, response][0].request)
        if _sign_in_form(response) or (self._was_redirected(response) and self._is_sign_in_url(response.url)):
            raise RequestRefused(
                f"{asked} answered with the sign-in page again. Check the connection's login and password, and that "
                "`auth_body` has the names of that page's fields."
            )
        if not response.ok:
            raise self._transport.status_error(response, CHECK_THE_LOGIN)
        raise RequestRefused(f"{asked} answered {response.status_code} but set no session cookie. {CHECK_THE_LOGIN}")


def session_auth(token: str) -> RequestsAuth:
    """Return an auth object that sends these cookies, and with a request that is not a GET what CSRF checks ask for."""

    def add_session(request: PreparedRequest) -> PreparedRequest:
        cookies = parse_cookies(request.headers.get("Cookie", "")) | parse_cookies(token)
        if cookies:
            request.headers["Cookie"] = cookie_header(cookies)
        if request.method != "GET" and cookies:
            address = urlsplit(str(request.url))
            request.headers.setdefault("Referer", f"{address.scheme}://{address.netloc}/")
            for name in cookies.keys() & _CSRF_HEADERS:
                request.headers.setdefault(_CSRF_HEADERS[name], unquote(cookies[name]))
        return request

    return add_session


def _session_cookies(jar: Jar) -> list[Cookie]:
    return [cookie for name, cookie in jar.items() if cookie.value and name not in _CSRF_HEADERS]


def _token(jar: Jar) -> str:
    return cookie_header({name: cookie.value or "" for name, cookie in jar.items()})


def cookies_of(response: Response) -> dict[str, str]:
    return {cookie.name: cookie.value or "" for cookie in response.cookies}


def cookie_header(cookies: Mapping[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def parse_cookies(header: object) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in str(header).split(";"))
    return {name: value for name, _, value in pairs if name}


def _sign_in_form(response: Response) -> _SignInForm | None:
    """Return the first form of an HTML page that asks for one password. A form that asks for more changes one."""
    if "html" not in response.headers.get("Content-Type", "") or not response.content.lstrip()[:4].count(b"<"):
        return None
    page = _Forms()
    page.feed(response.text)
    for action, inputs in page.forms:
        if sum(field.get("type", "").lower() == "password" for field in inputs) == 1:
            hidden = [field for field in inputs if field.get("type", "").lower() == "hidden" and "name" in field]
            return _SignInForm(action, {field["name"]: field.get("value", "") for field in hidden})
    return None


class _Forms(HTMLParser):
    """Gathers the action of each form, and the attributes of its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.forms: list[tuple[str, list[dict[str, str]]]] = [("", [])]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.forms.append((attributes.get("action", ""), []))
        elif tag == "input":
            self.forms[-1][1].append(attributes)
